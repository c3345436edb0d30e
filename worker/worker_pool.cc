#include "worker/worker_pool.h"

#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <cstring>

#include "protocol/error.h"
#include "protocol/socket.h"

namespace kiln {
namespace {

std::string CauseOf(int status) {
  if (!WIFSIGNALED(status)) return Cat("it exited with status ", WEXITSTATUS(status));
  return Cat("it ended on signal ", WTERMSIG(status));
}

}  // namespace

WorkerPool::WorkerPool(std::filesystem::path program, std::string endpoint, int size)
    : program_(std::move(program)), endpoint_(std::move(endpoint)), size_(size) {}

WorkerPool::~WorkerPool() {
  for (const auto& [pid, name] : workers_) kill(pid, SIGKILL);
  for (const auto& [pid, name] : workers_) {
    while (waitpid(pid, nullptr, 0) < 0 && errno == EINTR) {
    }
  }
}

void WorkerPool::Start() {
  std::array<std::string, 5> words = {"kiln", kWorkerSubcommand, endpoint_,
                                      Cat("worker-", RandomId()), Cat(getpid())};
  std::array<char*, words.size() + 1> arguments{};
  for (size_t i = 0; i < words.size(); ++i) arguments[i] = words[i].data();
  // In a group of its own, so that Ctrl-C reaches only the command, which then ends its workers.
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETPGROUP);
  pid_t pid = 0;
  errno = posix_spawn(&pid, program_.c_str(), nullptr, &attributes, arguments.data(), environ);
  posix_spawnattr_destroy(&attributes);
  if (errno != 0) throw Transient("cannot start a worker: ", ErrnoText());
  workers_[pid] = words[3];
}

std::vector<WorkerPool::Loss> WorkerPool::Supervise() {
  std::vector<Loss> losses;
  std::erase_if(workers_, [&](const auto& worker) {
    int status = 0;
    if (waitpid(worker.first, &status, WNOHANG) == 0) return false;
    losses.push_back({worker.second, CauseOf(status)});
    return true;
  });
  while (workers_.size() < size_) Start();
  return losses;
}

std::vector<std::string> WorkerPool::names() const {
  std::vector<std::string> names;
  for (const auto& [pid, name] : workers_) names.push_back(name);
  return names;
}

}  // namespace kiln
