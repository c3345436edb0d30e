#include "worker/process/worker_pool.h"

#include <sys/wait.h>
#include <unistd.h>

#include <csignal>

#include "base/message.h"
#include "protocol/schema/wire.h"
#include "worker/process/spawn.h"

namespace kiln::worker {
namespace {

// The compiler makes and frees many small objects for each kernel. With these settings, which only
// the environment can give, glibc keeps them for the next kernel.
constexpr const char* kMallocTuning =
    "GLIBC_TUNABLES=glibc.malloc.tcache_count=2048:glibc.malloc.trim_threshold=0x1000000:"
    "glibc.malloc.mmap_threshold=0x400000:glibc.malloc.arena_max=1:glibc.malloc.top_pad=0x200000";

}  // namespace

WorkerPool::WorkerPool(WorkerSettings settings, int size, protocol::Connection& connection)
    : settings_(std::move(settings)), size_(size), connection_(connection) {}

WorkerPool::~WorkerPool() {
  for (const auto& [pid, name] : workers_) kill(pid, SIGKILL);
  for (const auto& [pid, name] : workers_) {
    while (waitpid(pid, nullptr, 0) < 0 && errno == EINTR) {
    }
  }
}

void WorkerPool::Start() {
  const protocol::Route& route = settings_.route;
  const std::string name = protocol::PeerName("worker");
  std::vector<std::string> words = {kWorkerSubcommand,
                                    name,
                                    Cat(getpid()),
                                    route.endpoint,
                                    Cat(settings_.job_memory),
                                    Join(settings_.runs, ","),
                                    Join(settings_.measures, ",")};
  words.insert(words.end(), settings_.targets.begin(), settings_.targets.end());
  workers_[SpawnSelf(words, {Cat(kWorkerKeysVariable, "=", route.farm_key, route.own.public_key,
                                 route.own.secret_key),
                             kMallocTuning})] = name;
}

std::string WorkerPool::CauseOf(int status) const {
  if (WIFSIGNALED(status)) return Cat("it ended on signal ", WTERMSIG(status));
  switch (WEXITSTATUS(status)) {
    case kOutOfTime:
      return "the job ran past the coordinator's --job-timeout";
    case kOutOfMemory:
      return Cat("the job took more than its ", settings_.job_memory >> 20, " MiB of memory");
    case kRefused:
      return "it could not work with the coordinator";
    default:
      return Cat("it exited with status ", WEXITSTATUS(status));
  }
}

void WorkerPool::Report(const std::string& worker, const std::string& cause) {
  Draft<schema::ToCoordinator> message;
  auto loss = message->initWorkerLost();
  loss.setWorker(worker);
  loss.setCause(cause);
  connection_.Send(message.Bytes());
}

std::vector<std::string> WorkerPool::Supervise() {
  std::vector<std::string> causes;
  std::erase_if(workers_, [&](const auto& worker) {
    int status = 0;
    if (waitpid(worker.first, &status, WNOHANG) == 0) return false;
    // A worker that drained has told the coordinator itself, after its last result.
    if (status != 0) Report(worker.second, causes.emplace_back(CauseOf(status)));
    return true;
  });
  while (workers_.size() < size_) Start();
  return causes;
}

void WorkerPool::Drain() {
  size_ = 0;
  for (const auto& [pid, name] : workers_) kill(pid, SIGTERM);
}

void WorkerPool::Disown() {
  for (const auto& [pid, name] : workers_) Report(name, "");
}

}  // namespace kiln::worker
