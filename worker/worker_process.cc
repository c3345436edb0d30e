#include "worker/worker_process.h"

#include <unistd.h>

#include <atomic>
#include <chrono>
#include <csignal>
#include <deque>
#include <fstream>
#include <future>
#include <optional>
#include <ranges>
#include <utility>

#include "compiler/loop/target.h"
#include "protocol/schema/job_batch.h"
#include "protocol/schema/outgoing.h"
#include "protocol/schema/wire.h"
#include "worker/job_thread.h"
#include "worker/jobs/identity.h"
#include "worker/jobs/measure_job.h"
#include "worker/jobs/run_job.h"
#include "worker/jobs/trial_job.h"
#include "worker/process/spawn.h"
#include "worker/process/worker_settings.h"

namespace kiln::worker {
namespace {

using protocol::Outcome;

using Clock = std::chrono::steady_clock;

constexpr std::chrono::milliseconds kHeartbeatInterval(500);
constexpr std::chrono::milliseconds kWatchInterval(20);
constexpr std::chrono::seconds kFlushTimeout(10);

std::atomic<bool> draining = false;

using Message = Parsed<schema::FromCoordinator>;
using Job = schema::FromCoordinator::Job::Reader;

// Returns this process's resident bytes, without the pages of libraries, which all workers share.
uint64_t PrivateBytes() {
  uint64_t size = 0;
  uint64_t resident = 0;
  uint64_t shared = 0;
  std::ifstream("/proc/self/statm") >> size >> resident >> shared;
  return (resident - shared) * getpagesize();
}

// Jobs run on a thread of their own, so that heartbeats go on however long one takes.
class Worker {
 public:
  Worker(const WorkerSettings& settings, std::string name)
      : name_(std::move(name)),
        route_(settings.route),
        job_memory_(settings.job_memory),
        connection_(std::in_place, settings.route, name_) {
    std::vector<std::string> targets = settings.targets;
    for (const compiler::Target& target : compiler::AllTargets()) {
      if (settings.targets.empty()) targets.emplace_back(target.name);
    }
    capabilities_->setCompiler(CompilerIdentity());
    Fill(capabilities_->initTargets(targets.size()), targets);
    Fill(capabilities_->initRuns(settings.runs.size()), settings.runs);
    Fill(capabilities_->initMeasures(settings.measures.size()), settings.measures);
    capabilities_->setHardware(std::string(compiler::TargetNamed("host").name));
    capabilities_->setHost(HostName());
    capabilities_->setPool(getppid());
  }

  [[noreturn]] void Run() try {
    for (Clock::time_point next_heartbeat; !draining || !jobs_.empty();) {
      if (connection_->TakeReconnected() || Clock::now() >= next_heartbeat) {
        if (connection_->connected()) SendHeartbeat();
        if (std::exchange(worked_, !jobs_.empty())) kill(getppid(), kBusySignal);
        next_heartbeat = Clock::now() + kHeartbeatInterval;
      }
      if (std::optional<std::string> bytes =
              connection_->Receive(jobs_.empty() ? kHeartbeatInterval : kWatchInterval))
        Handle(Message(std::move(*bytes)));
      if (finished_.exchange(false)) SendOutcome();
      if (running_.valid()) Watch();
      if (!running_.valid() && !jobs_.empty()) Start(jobs_.front()->getJob());
    }
    Leave();
  } catch (...) {
    _exit(kRefused);
  }

 private:
  void Handle(Message message) {
    if (message->isFailure()) throw protocol::ReadFailure(message->getFailure());
    if (!message->isJob() || draining) return;
    latest_lease_ = message->getJob().getLease();
    jobs_.push_back(std::move(message));
  }

  Outcome Do(Job job, std::string_view input) {
    if (job.getKind() == schema::JobKind::TRIAL && capabilities_->getRuns().size() > 0)
      return RunTrialJob(route_, job.getLease(), input);
    if (job.getKind() == schema::JobKind::MEASURE && capabilities_->getMeasures().size() > 0)
      return RunMeasureJob(input);
    return RunJob(job.getKind(), input);
  }

  void Start(Job job) {
    deadline_ = Clock::now() + std::chrono::milliseconds(job.getMilliseconds());
    worked_ = true;
    running_ = thread_.Start(JobThread::Job([this, job] {
      std::string answer =
          protocol::DoJobs(job, [&](std::string_view input) { return Do(job, input); });
      finished_ = true;
      connection_->Wake();
      return answer;
    }));
  }

  // Enforces the job's limits of time and memory. A thread cannot be stopped, so the process exits,
  // and its pool tells the coordinator why.
  void Watch() const {
    if (Clock::now() > deadline_) _exit(kOutOfTime);
    if (job_memory_ > 0 && PrivateBytes() > job_memory_) _exit(kOutOfMemory);
  }

  void SendHeartbeat() {
    protocol::Outgoing<schema::ToCoordinator> message;
    auto heartbeat = message->initHeartbeat();
    heartbeat.setCapabilities(*capabilities_);
    heartbeat.setLease(jobs_.empty() ? 0 : latest_lease_);
    heartbeat.setReceiving(connection_->receiving());
    connection_->Send(message.Bytes());
  }

  void SendOutcome() {
    connection_->Send(running_.get());
    jobs_.pop_front();
  }

  // Tells the coordinator that this worker is leaving, and exits. A job that is already on its way
  // here goes to another worker, and is not charged an attempt.
  [[noreturn]] void Leave() {
    protocol::Outgoing<schema::ToCoordinator> message;
    message->initWorkerLost().setWorker(name_);
    connection_->Send(message.Bytes());
    connection_->Flush(kFlushTimeout);
    connection_.reset();
    _exit(kDrained);
  }

  std::string name_;
  protocol::Route route_;
  uint64_t job_memory_;
  std::optional<protocol::Connection> connection_;
  Draft<schema::Capabilities> capabilities_;
  // It holds more than one only just after the coordinator gave up a lease.
  std::deque<Message> jobs_;
  uint64_t latest_lease_ = 0;
  Clock::time_point deadline_;
  bool worked_ = false;  // Whether a job has run since the last heartbeat.
  std::future<std::string> running_;
  std::atomic<bool> finished_ = false;
  JobThread thread_;
};

}  // namespace

void RunWorkerProcess(std::span<char*> arguments) {
  Require(arguments.size() >= 6, "kiln ", kWorkerSubcommand, " is for Kiln's own use");
  DieWithParent(std::stoi(arguments[1]));
  (void)std::signal(SIGTERM, [](int) { draining = true; });
  WorkerSettings settings{
      {arguments[2]}, {arguments.begin() + 6, arguments.end()}, std::stoull(arguments[3])};
  for (const auto target : std::views::split(std::string_view(arguments[4]), ','))
    settings.runs.emplace_back(target.begin(), target.end());
  for (const auto target : std::views::split(std::string_view(arguments[5]), ','))
    settings.measures.emplace_back(target.begin(), target.end());
  const char* joined =
      std::getenv(kWorkerKeysVariable);  // NOLINT(concurrency-mt-unsafe): no thread has started.
  const std::string keys = joined == nullptr ? "" : joined;
  const size_t each = keys.size() / 3;
  settings.route.farm_key = keys.substr(0, each);
  settings.route.own = {keys.substr(each, each), keys.substr(2 * each)};
  Worker(settings, arguments[0]).Run();
}

}  // namespace kiln::worker
