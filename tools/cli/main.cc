#include <fcntl.h>
#include <malloc.h>
#include <sys/resource.h>
#include <unistd.h>

#include <csignal>
#include <cstdio>
#include <iostream>

#include "base/message.h"
#include "client/check/turn_process.h"
#include "client/local/services.h"
#include "tools/cli/commands.h"
#include "tools/cli/key_arguments.h"
#include "tools/cli/terminal.h"

namespace {

int Fail(int status, const char* message) {
  std::cerr << "kiln: " << kiln::cli::Printable(message) << "\n";
  return status;
}

// If a standard stream is closed, the next file to be opened would take its number and receive the
// command's output. A read-only stand-in makes that output fail instead.
void FillClosedStreams() {
  for (const int stream : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}) {
    if (fcntl(stream, F_GETFD) < 0) open("/dev/null", O_RDONLY);  // NOLINT(android-cloexec-open)
  }
}

// Any command may host a coordinator, which needs a descriptor for each peer. The usual soft limit
// of 1,024 exists for programs that call select, and neither ZeroMQ nor cpp-httplib does.
void RaiseDescriptorLimit() {
  rlimit limit{};
  getrlimit(RLIMIT_NOFILE, &limit);
  limit.rlim_cur = limit.rlim_max;
  setrlimit(RLIMIT_NOFILE, &limit);
}

// A command whose output was lost has failed, whatever else it did.
int AfterOutput(int status) {
  if (std::cout.flush() && std::fflush(stdout) == 0 && std::ferror(stdout) == 0) return status;
  return Fail(status == kiln::cli::kSuccess ? kiln::cli::kModelFailed : status,
              "cannot write to standard output");
}

// By default, malloc gives the memory of each chunk of weights back to the system, and the next one
// pays for its pages again.
void KeepBuffersForReuse() {
  // NOLINTBEGIN(concurrency-mt-unsafe): no thread has started.
  mallopt(M_MMAP_THRESHOLD, 4 << 20);
  mallopt(M_TRIM_THRESHOLD, 24 << 20);
  // NOLINTEND(concurrency-mt-unsafe)
}

}  // namespace

int main(int argc, char** argv) try {
  // A write past the limit on file size should fail with a message, and not kill the process.
  (void)std::signal(SIGXFSZ, SIG_IGN);
  FillClosedStreams();
  RaiseDescriptorLimit();
  if (const std::optional<int> status = kiln::client::RunAsChildProcess({argv, argv + argc}))
    return *status;
  if (argc == 3 && std::string_view(argv[1]) == kiln::client::kTurnSubcommand)
    kiln::client::RunTurnProcess(argv[2]);
  KeepBuffersForReuse();
  kiln::cli::CheckKeysInArguments({argv, argv + argc});
  return AfterOutput(kiln::cli::RunCommandLine(argc, argv));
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
