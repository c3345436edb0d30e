#include "worker/worker_process.h"

#include <sys/prctl.h>
#include <unistd.h>

#include <chrono>
#include <csignal>
#include <deque>
#include <future>
#include <optional>

#include "protocol/message.h"
#include "protocol/socket.h"
#include "worker/identity.h"
#include "worker/jobs.h"

namespace kiln {
namespace {

using Clock = std::chrono::steady_clock;

// It is also how long a coordinator that has just started goes without this worker.
constexpr std::chrono::milliseconds kHeartbeatInterval(100);

struct Job {
  uint64_t lease;
  schema::JobKind kind;
  std::string input;
};

// Jobs run on a thread of their own, so that heartbeats go on however long one takes.
class Worker {
 public:
  Worker(const std::string& endpoint, const std::string& name)
      : socket_(Socket::Connect(endpoint, name)) {}

  [[noreturn]] void Run() {
    for (Clock::time_point next_heartbeat;;) {
      if (Clock::now() >= next_heartbeat) {
        SendHeartbeat();
        next_heartbeat = Clock::now() + kHeartbeatInterval;
      }
      if (const std::optional<Received> received = socket_.Receive(kHeartbeatInterval))
        Handle(*Parsed<schema::FromCoordinator>(received->bytes));
      if (finished_.exchange(false)) SendOutcome();
      if (!running_.valid() && !jobs_.empty()) Start(jobs_.front());
    }
  }

 private:
  void Handle(schema::FromCoordinator::Reader message) {
    if (message.isJob()) {
      jobs_.push_back({message.getJob().getLease(), message.getJob().getKind(),
                       std::string(AsView(message.getJob().getInput()))});
    } else if (message.isAbort() && !jobs_.empty() && jobs_.front().lease == message.getAbort()) {
      (void)raise(SIGKILL);
    }
  }

  void Start(const Job& job) {
    running_ = std::async(std::launch::async, [this, &job] {
      Outcome outcome = RunJob(job.kind, job.input);
      if (const auto* bytes = std::get_if<std::string>(&outcome);
          bytes != nullptr && bytes->size() > kMaxPayloadBytes) {
        outcome = Unsupported("the result is past the limit of ", kMaxPayloadBytes >> 20, " MiB");
      }
      finished_ = true;
      socket_.Wake();
      return outcome;
    });
  }

  void SendHeartbeat() {
    Draft<schema::ToCoordinator> message;
    auto heartbeat = message->initHeartbeat();
    heartbeat.setCompiler(CompilerIdentity());
    heartbeat.setLease(jobs_.empty() ? 0 : jobs_.front().lease);
    socket_.Send(Versioned(message));
  }

  void SendOutcome() {
    Draft<schema::ToCoordinator> message;
    auto finished = message->initFinished();
    finished.setLease(jobs_.front().lease);
    WriteOutcome(running_.get(), finished.initOutcome());
    jobs_.pop_front();
    socket_.Send(Versioned(message));
  }

  Socket socket_;
  std::deque<Job> jobs_;  // More than one only just after a change of coordinator.
  std::future<Outcome> running_;
  std::atomic<bool> finished_ = false;
};

}  // namespace

void RunWorkerProcess(const std::string& endpoint, const std::string& name, pid_t parent) {
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  if (getppid() != parent) _exit(EXIT_FAILURE);
  Worker(endpoint, name).Run();
}

}  // namespace kiln
