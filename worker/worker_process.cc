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
#include "protocol/wire.h"
#include "worker/identity.h"
#include "worker/jobs.h"
#include "worker/measure_job.h"
#include "worker/spawn.h"
#include "worker/trial_job.h"
#include "worker/worker_settings.h"

namespace kiln {
namespace {

using Clock = std::chrono::steady_clock;

constexpr std::chrono::milliseconds kHeartbeatInterval(500);
constexpr std::chrono::milliseconds kWatchInterval(20);
constexpr std::chrono::seconds kLongestFarewell(10);

std::atomic<bool> draining = false;

struct Job {
  uint64_t lease;
  schema::JobKind kind;
  std::string input;
  std::chrono::milliseconds limit;
};

// Without the pages of libraries, which all workers share.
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
    for (const Target& target : AllTargets()) {
      if (settings.targets.empty()) targets.emplace_back(target.name);
    }
    abilities_->setCompiler(CompilerIdentity());
    Fill(abilities_->initTargets(targets.size()), targets);
    Fill(abilities_->initRuns(settings.runs.size()), settings.runs);
    Fill(abilities_->initMeasures(settings.measures.size()), settings.measures);
    abilities_->setHardware(std::string(TargetNamed("host").name));
    abilities_->setHost(HostName());
  }

  [[noreturn]] void Run() try {
    for (Clock::time_point next_heartbeat; !draining || !jobs_.empty();) {
      if (connection_->TakeReconnected() || Clock::now() >= next_heartbeat) {
        if (connection_->connected()) SendHeartbeat();
        if (std::exchange(worked_, !jobs_.empty())) kill(getppid(), kBusySignal);
        next_heartbeat = Clock::now() + kHeartbeatInterval;
      }
      if (const std::optional<std::string> bytes =
              connection_->Receive(jobs_.empty() ? kHeartbeatInterval : kWatchInterval))
        Handle(*Parsed<schema::FromCoordinator>(*bytes));
      if (finished_.exchange(false)) SendOutcome();
      if (running_.valid()) Watch(jobs_.front());
      if (!running_.valid() && !jobs_.empty()) Start(jobs_.front());
    }
    Leave();
  } catch (...) {
    _exit(kRefused);
  }

 private:
  void Handle(schema::FromCoordinator::Reader message) {
    if (message.isFailure()) throw ReadFailure(message.getFailure());
    if (!message.isJob() || draining) return;
    const auto job = message.getJob();
    jobs_.push_back({job.getLease(), job.getKind(), std::string(AsView(job.getInput())),
                     std::chrono::milliseconds(job.getMilliseconds())});
  }

  Outcome Do(const Job& job) {
    if (job.kind == schema::JobKind::TRIAL && abilities_->getRuns().size() > 0)
      return RunTrialJob(route_, job.lease, job.input);
    if (job.kind == schema::JobKind::MEASURE && abilities_->getMeasures().size() > 0)
      return RunMeasureJob(job.input);
    return RunJob(job.kind, job.input);
  }

  void Start(const Job& job) {
    started_ = Clock::now();
    worked_ = true;
    running_ = std::async(std::launch::async, [this, &job] {
      Outcome outcome = Do(job);
      if (const auto* bytes = std::get_if<std::string>(&outcome);
          bytes != nullptr && bytes->size() > kMaxPayloadBytes) {
        outcome = Unsupported("the result is past the limit of ", kMaxPayloadBytes >> 20, " MiB");
      }
      finished_ = true;
      connection_->Wake();
      return outcome;
    });
  }

  // A thread cannot be stopped, so the process ends, and its pool tells the coordinator why.
  void Watch(const Job& job) const {
    if (Clock::now() - started_ > job.limit) _exit(kOutOfTime);
    if (job_memory_ > 0 && PrivateBytes() > job_memory_) _exit(kOutOfMemory);
  }

  void SendHeartbeat() {
    Draft<schema::ToCoordinator> message;
    auto heartbeat = message->initHeartbeat();
    heartbeat.setAbilities(*abilities_);
    heartbeat.setLease(jobs_.empty() ? 0 : jobs_.back().lease);
    heartbeat.setReceiving(connection_->receiving());
    connection_->Send(message.Bytes());
  }

  void SendOutcome() {
    Draft<schema::ToCoordinator> message;
    auto finished = message->initFinished();
    finished.setLease(jobs_.front().lease);
    WriteOutcome(running_.get(), finished.initOutcome());
    jobs_.pop_front();
    connection_->Send(message.Bytes());
  }

  // A job that is on its way here goes to another worker, and loses no try.
  [[noreturn]] void Leave() {
    Draft<schema::ToCoordinator> message;
    message->initWorkerLost().setWorker(name_);
    connection_->Send(message.Bytes());
    connection_->Flush(kLongestFarewell);
    connection_.reset();
    _exit(kDrained);
  }

  std::string name_;
  Route route_;
  uint64_t job_memory_;
  std::optional<Connection> connection_;
  Draft<schema::Abilities> abilities_;
  std::deque<Job> jobs_;  // More than one only just after a lease was given up.
  Clock::time_point started_;
  bool worked_ = false;  // Since the last heartbeat.
  std::future<Outcome> running_;
  std::atomic<bool> finished_ = false;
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

}  // namespace kiln
