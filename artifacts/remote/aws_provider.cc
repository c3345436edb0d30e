#include "artifacts/remote/aws_provider.h"

#include <fcntl.h>
#include <kj/io.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <csignal>

#include "artifacts/remote/aws_library.h"
#include "base/message.h"

namespace kiln::artifacts {
namespace {

constexpr std::chrono::seconds kProviderTimeout(30);
// Credentials are renewed this long before they expire, or halfway if they live less than twice
// that.
constexpr WallTime kRenewalMargin = std::chrono::minutes(5);
constexpr WallTime kSoonestRenewal = std::chrono::seconds(1);
// Keys that never expire may still be replaced in their file.
constexpr WallTime kLatestRenewal = std::chrono::minutes(15);
constexpr WallTime kRenewalAfterFailure = std::chrono::seconds(30);

WallTime TimeToRenewal(const AwsCredentials& credentials) {
  if (!credentials.error.empty()) return kRenewalAfterFailure;
  if (credentials.expires == WallTime::zero()) return kLatestRenewal;
  const WallTime life = credentials.expires - WallClock();
  return std::clamp(std::max(life - kRenewalMargin, life / 2), kSoonestRenewal, kLatestRenewal);
}

// Standard error is closed to the process, because a credential_process that outlives it would
// keep that open.
pid_t StartProvider(int output) {
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, output, STDOUT_FILENO);
  posix_spawn_file_actions_addopen(&actions, STDERR_FILENO, "/dev/null", O_WRONLY, 0);
  std::array<std::string, 2> words = {"kiln", kAwsProviderSubcommand};
  const std::array<char*, 3> pointers = {words[0].data(), words[1].data()};
  pid_t pid = 0;
  const int error =
      posix_spawn(&pid, "/proc/self/exe", &actions, nullptr, pointers.data(), environ);
  posix_spawn_file_actions_destroy(&actions);
  errno = error;
  if (error != 0) throw Transient("cannot start a process: ", ErrnoText());
  return pid;
}

std::string OutputOfProvider(const std::stop_token& stop) {
  std::array<int, 2> ends{};
  if (pipe2(ends.data(), O_CLOEXEC) != 0) throw Transient("cannot make a pipe: ", ErrnoText());
  kj::FdInputStream input{kj::AutoCloseFd(ends[0])};
  const pid_t pid = StartProvider(kj::AutoCloseFd(ends[1]).get());
  std::string output;
  {
    const std::stop_callback on_stop(stop, [pid] { kill(pid, SIGKILL); });
    output = AsView(input.readAllBytes().asPtr().asConst());
  }
  int status = 0;
  while (waitpid(pid, &status, 0) < 0 && errno == EINTR) {
  }
  if (WIFSIGNALED(status) && WTERMSIG(status) == SIGALRM)
    throw Transient("their source gave no answer in ", kProviderTimeout.count(), " s");
  if (status != 0) throw Transient("the process that fetches them ended early");
  return output;
}

}  // namespace

AwsCredentials FetchAwsCredentials(const std::stop_token& stop) {
  AwsCredentials credentials;
  try {
    credentials = AwsCredentials::From(*Parsed<schema::RemoteCache>(OutputOfProvider(stop)));
  } catch (...) {
    credentials.error = CurrentError().what();
  }
  credentials.renew = WallClock() + TimeToRenewal(credentials);
  return credentials;
}

void RunAwsProviderProcess() {
  alarm(kProviderTimeout.count());
  Draft<schema::RemoteCache> out;
  try {
    AskAwsLibrary(ReadAwsSettings()).Write(*out);
  } catch (...) {
    out->setCredentialsError(CurrentError().what());
  }
  const std::string bytes = out.Bytes();
  // The library's threads are still running, so static objects must not be destroyed.
  _exit(write(STDOUT_FILENO, bytes.data(), bytes.size()) == std::ssize(bytes) ? 0 : 1);
}

}  // namespace kiln::artifacts
