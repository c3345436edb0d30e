#include <csignal>
#include <iostream>

#include "base/message.h"
#include "client/local/services.h"
#include "tools/cli/commands.h"
#include "tools/cli/key_arguments.h"
#include "tools/cli/terminal.h"

namespace {

int Fail(int status, const char* message) {
  std::cerr << "kiln: " << kiln::cli::Printable(message) << "\n";
  return status;
}

}  // namespace

int main(int argc, char** argv) try {
  // A write past the limit on file size should fail with a message, and not kill the process.
  (void)std::signal(SIGXFSZ, SIG_IGN);
  if (const std::optional<int> status = kiln::client::RunAsChildProcess({argv, argv + argc}))
    return *status;
  kiln::cli::CheckKeysInArguments({argv, argv + argc});
  return kiln::cli::RunCommandLine(argc, argv);
} catch (const kiln::cli::Interrupted& interrupted) {
  // Dying of the signal tells a shell to stop its script too.
  (void)std::raise(interrupted.signal);
  return 128 + interrupted.signal;
} catch (const kiln::cli::UsageError& error) {
  return Fail(kiln::cli::kWrongUsage, error.what());
} catch (...) {
  const kiln::Error error = kiln::CurrentError();
  return Fail(kiln::cli::StatusOf(error), error.what());
}
