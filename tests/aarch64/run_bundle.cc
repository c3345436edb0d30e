// Usage: run_bundle BUNDLE THREADS <INPUTS >OUTPUTS
// One guarded run. If it fails, the status is 1 and the output is the message.

#include <iostream>

#include "protocol/message.h"
#include "tests/aarch64/tensor_stream.h"

int main(int argc, char** argv) try {
  kiln::Require(argc == 3, "usage: run_bundle BUNDLE THREADS");
  const kiln::Bundle bundle(argv[1]);
  kiln::Session session(bundle, {.threads = std::stoi(argv[2]), .guarded = true});
  std::vector<kiln::Slot> memory;
  kiln::WriteTensors(session.Run(kiln::ReadTensors(std::cin, memory)), std::cout);
  return 0;
} catch (const std::exception& error) {
  std::cout << error.what();
  return 1;
}
