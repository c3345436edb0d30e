// Usage: run_bundle BUNDLE THREADS <INPUTS >OUTPUTS
// One guarded run. If it fails, the status is 1 and the output is the message.

#include <iostream>

#include "base/message.h"
#include "tests/support/tensor_stream.h"

int main(int argc, char** argv) try {
  kiln::Require(argc == 3, "usage: run_bundle BUNDLE THREADS");
  const kiln::runtime::Bundle bundle(argv[1]);
  kiln::runtime::Session session(bundle, {.threads = std::stoi(argv[2]), .guarded = true});
  std::vector<kiln::runtime::Slot> memory;
  kiln::tests::WriteTensors(session.Run(kiln::tests::ReadTensors(std::cin, memory)), std::cout);
  return 0;
} catch (const std::exception& error) {
  std::cout << error.what();
  return 1;
}
