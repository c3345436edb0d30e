#include <csignal>
#include <iostream>

#include "protocol/message.h"
#include "tools/cli/commands.h"
#include "tools/cli/terminal.h"
#include "tools/client/trials.h"
#include "worker/measure_job.h"
#include "worker/worker_process.h"
#include "worker/worker_settings.h"

namespace {

int Fail(int status, const char* message) {
  std::cerr << "kiln: " << kiln::Printable(message) << "\n";
  return status;
}

}  // namespace

int main(int argc, char** argv) try {
  // Past a limit on file size, a write should fail with a message.
  (void)std::signal(SIGXFSZ, SIG_IGN);
  if (argc > 1 && std::string_view(argv[1]) == kiln::kWorkerSubcommand)
    kiln::RunWorkerProcess({argv + 2, argv + argc});
  if (argc > 1 && std::string_view(argv[1]) == kiln::kTrialSubcommand)
    return kiln::RunTrialProcess({argv + 2, argv + argc});
  if (argc > 1 && std::string_view(argv[1]) == kiln::kMeasureSubcommand)
    return kiln::RunMeasureProcess({argv + 2, argv + argc});
  return kiln::RunCommandLine(argc, argv);
} catch (const kiln::Interrupted& interrupted) {
  // Dying of the signal tells a shell to stop its script too.
  (void)std::raise(interrupted.signal);
  return 128 + interrupted.signal;
} catch (const kiln::UsageError& error) {
  return Fail(kiln::kWrongUsage, error.what());
} catch (...) {
  const kiln::Error error = kiln::CurrentError();
  return Fail(kiln::StatusOf(error), error.what());
}
