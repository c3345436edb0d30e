// The real scheduler among simulated clients and workers, on a network that drops, repeats and
// delays messages, while every party restarts now and then.

#include <gtest/gtest.h>

#include <cstring>
#include <random>
#include <ranges>

#include "coordinator/scheduler/scheduler.h"

namespace kiln::coordinator {
namespace {

using namespace std::chrono_literals;
using Time = Scheduler::Time;

constexpr Time kTick = 250ms;
constexpr Time kHeartbeat = 500ms;
constexpr Time kLongestDelay = 8s;
constexpr Scheduler::Limits kLimits{.silence = 4s, .job = 6s, .tries = 3};

struct Scale {
  size_t workers;
  size_t jobs;
  size_t window;  // How many jobs each client asks for at a time.
  bool check_every_message;
  double restarts_per_tick;
  // Every job kills its worker in the last slots. They are on hosts of their own, and stay broken.
  size_t broken_workers = 0;
};

Digest KeyOf(size_t job) {
  Digest key;
  std::memcpy(key.bytes.data(), &job, sizeof(job));
  return key;
}

size_t JobOf(const Digest& key) {
  size_t job = 0;
  std::memcpy(&job, key.bytes.data(), sizeof(job));
  return job;
}

Requirements NeedsOf(size_t job) {
  return {job % 5 == 0 ? "new" : "old", job % 3 == 0 ? "gpu" : "cpu"};
}
bool Crashes(size_t job) { return job % 211 == 7; }
bool Hangs(size_t job) { return job % 223 == 11; }
bool IsPoison(size_t job) { return Crashes(job) || Hangs(job); }

class Simulation {
 public:
  Simulation(uint64_t seed, const Scale& scale)
      : random_(seed), scale_(scale), workers_(scale.workers), results_(scale.jobs) {
    // Beside broken hosts there are no other faults, so that no sound job may fail.
    faulty_ = scale.broken_workers == 0;
    loss_ = 0.15 * Uniform();
    RestartCoordinator();
    for (size_t slot = 0; slot < workers_.size(); ++slot) StartWorker(slot);
    for (int i = 0; i < 3; ++i)
      clients_.push_back({{Cat("team", i % 2), static_cast<schema::Priority>(random_() % 3)}});
  }

  // Injects faults until most jobs have been asked for. After that, every job must end within a
  // bounded time.
  void Run() {
    const Time timeout = 10min + 20s * (scale_.jobs / scale_.workers);
    while (now_ < timeout &&
           std::ranges::any_of(
               clients_, [&](const Client& client) { return client.next < scale_.jobs * 3 / 4; }))
      Tick();
    if (std::exchange(faulty_, false))
      calm_from_ = now_ + 2 * kLongestDelay + 2 * (kLimits.job + kLimits.silence);
    for (const Time end = now_ + timeout; !Drained(); Tick())
      Check(now_ < end, "it does not drain");
    for (size_t job = 0; job < scale_.jobs; ++job)
      Check(results_[job] == !IsPoison(job), "a job has the wrong end");
  }

  uint64_t tries_on_broken_hosts() const { return tries_on_broken_hosts_; }
  uint64_t batched() const { return batched_; }
  uint64_t steps() const { return steps_; }

 private:
  struct Worker {
    std::string name;
    WorkerInfo info;
    std::deque<Scheduler::Assign> jobs;
  };
  struct Client {
    Share share;
    size_t next = 0;
    std::map<size_t, Time> waiting;  // When each job was last asked for.
  };

  static void Check(bool holds, const char* fault) {
    if (!holds) throw std::logic_error(fault);
  }
  void CheckScheduler() const {
    if (const std::string fault = scheduler_->BrokenInvariant(); !fault.empty())
      throw std::logic_error(fault);
  }
  double Uniform() { return std::uniform_real_distribution<>()(random_); }
  bool Fault(double chance) { return faulty_ && Uniform() < chance; }
  Time UpTo(Time longest) { return Time(1 + random_() % longest.count()); }
  void After(Time delay, std::function<void()> event) {
    events_.emplace(now_ + delay, std::move(event));
  }

  void Send(const std::function<void()>& arrival) {
    for (int copies = 1 + Fault(loss_) - Fault(loss_); copies > 0; --copies)
      After(UpTo(Fault(loss_ / 3) ? kLongestDelay : 10ms), arrival);
  }

  bool Drained() const {
    return scheduler_->waiting() + scheduler_->running() == 0 &&
           std::ranges::all_of(clients_, [&](const Client& client) {
             return client.next == scale_.jobs && client.waiting.empty();
           });
  }

  void Tick() {
    for (const Time end = now_ + kTick; !events_.empty() && events_.begin()->first <= end;
         ++steps_) {
      auto event = events_.extract(events_.begin());
      now_ = event.key();
      event.mapped()();
      ExecuteCommands();
      if (scale_.check_every_message) CheckScheduler();
    }
    now_ = ticked_ += kTick;
    if (Fault(scale_.restarts_per_tick)) RestartCoordinator();
    scheduler_->Tick(scheduler_->now() + kTick);
    ExecuteCommands();
    CheckScheduler();
    for (size_t client = 0; client < clients_.size(); ++client) TickClient(client);
  }

  // Only the results survive a restart, as they would in the store.
  void RestartCoordinator() {
    scheduler_ = std::make_unique<Scheduler>(kLimits, random_() / 2 + 1);
    wanted_.clear();
  }

  void ExecuteCommands() {
    while (const std::optional<Scheduler::Command> command = scheduler_->NextCommand())
      std::visit([&](const auto& each) { Execute(each); }, *command);
  }

  void Execute(const Scheduler::Assign& assign) {
    Check(wanted_.contains(JobOf(assign.key)), "a job starts that nobody wants");
    for (const Digest& key : assign.more) {
      Check(wanted_.contains(JobOf(key)) && NeedsOf(JobOf(key)) == NeedsOf(JobOf(assign.key)),
            "a batch has a job that does not belong in it");
    }
    const size_t slot = std::stoull(assign.worker);
    Send([=, this] {
      Worker& worker = workers_[slot];
      if (worker.name != assign.worker) return;
      Check(worker.info.capabilities.Meet(NeedsOf(JobOf(assign.key))),
            "a worker got a job that it cannot do");
      worker.jobs.push_back(assign);
      if (worker.jobs.size() == 1) StartJob(slot);
    });
  }

  void Execute(const Scheduler::Tried& tried) {
    if (!tried.last) return;
    const size_t job = JobOf(tried.key);
    const auto* result = std::get_if<std::string>(&tried.outcome);
    Check(result == nullptr || *result == std::to_string(job), "a job has another's result");
    Check(result == nullptr || !results_[job], "a job was done twice");
    results_[job] = result != nullptr;
    const auto wanted = wanted_.extract(job);
    if (wanted.empty()) return;
    Check(result != nullptr || IsPoison(job) || faulty_ || wanted.mapped().since < calm_from_,
          "a sound job failed in calm");
    for (const size_t client : wanted.mapped().clients) Tell(client, job, result != nullptr);
  }

  // A good job whose tries were used up by faults stays in the client's list, so it is asked for
  // again, as a user would.
  void Tell(size_t client, size_t job, bool succeeded) {
    if (succeeded || IsPoison(job)) Send([=, this] { clients_[client].waiting.erase(job); });
  }

  void Want(size_t client, size_t job) {
    if (results_[job]) return Tell(client, job, true);
    if (wanted_.try_emplace(job, now_).first->second.clients.insert(client).second)
      scheduler_->Want(
          {KeyOf(job),
           job % 29 == 1 ? schema::JobKind::MEASURE : static_cast<schema::JobKind>(job % 3),
           NeedsOf(job), job % 7},
          clients_[client].share);
  }

  void Withdraw(size_t client, size_t job) {
    const auto found = wanted_.find(job);
    if (found == wanted_.end() || found->second.clients.erase(client) == 0) return;
    scheduler_->Withdraw(KeyOf(job), clients_[client].share);
    if (found->second.clients.empty()) wanted_.erase(found);
  }

  // Each client has a third of the jobs, and shares some with another.
  void TickClient(size_t index) {
    Client& client = clients_[index];
    for (; client.next < scale_.jobs && client.waiting.size() < scale_.window; ++client.next) {
      if (client.next % 3 == index || client.next % 11 == index) client.waiting[client.next] = -1h;
    }
    const bool restarts = Fault(scale_.restarts_per_tick);
    for (auto& [job, asked] : client.waiting) {
      if (restarts) Send([=, this] { Withdraw(index, job); });
      if (now_ - asked < 5s) continue;
      asked = now_;
      Send([=, this] { Want(index, job); });
    }
  }

  bool IsBroken(size_t slot) const { return slot >= scale_.workers - scale_.broken_workers; }

  void StartWorker(size_t slot) {
    const Capabilities capabilities{
        slot % 4 == 0 ? "new" : "old",
        slot % 4 == 3 ? std::set<std::string>{"cpu"} : std::set<std::string>{"cpu", "gpu"}};
    workers_[slot] = {
        Cat(slot, "-", ++names_),
        {.capabilities = capabilities, .host = Cat(slot / 3, IsBroken(slot) ? "-broken" : "")}};
    Heartbeat(slot, workers_[slot].name);
  }

  // The worker's pool reports the death, unless the whole host went down.
  void KillWorker(size_t slot, const std::string& cause) {
    if (!Fault(0.5))
      Send([=, this, name = workers_[slot].name] { scheduler_->WorkerDied(name, cause); });
    workers_[slot] = {};
    After(UpTo(1s), [=, this] { StartWorker(slot); });
  }

  void Heartbeat(size_t slot, const std::string& name) {
    const Worker& worker = workers_[slot];
    if (worker.name != name) return;
    if (Fault(0.01)) return KillWorker(slot, Fault(0.3) ? "" : "it was killed");
    Send([this, name, info = worker.info,
          lease = worker.jobs.empty() ? 0 : worker.jobs.back().lease] {
      scheduler_->Heartbeat(name, info, lease);
    });
    After(Fault(0.005) ? UpTo(kLongestDelay) : kHeartbeat, [=, this] { Heartbeat(slot, name); });
  }

  void StartJob(size_t slot) {
    const Scheduler::Assign assign = workers_[slot].jobs.front();
    const size_t job = JobOf(assign.key);
    // The last jobs of a batch may be left undone, and any of the others may kill the worker.
    Scheduler::BatchEnd batch{.appetite = static_cast<uint32_t>(random_() % 5)};
    bool is_poison = IsPoison(job);
    for (const Digest& key : assign.more | std::views::take(random_() % 5)) {
      batch.more.emplace_back(std::to_string(JobOf(key)));
      is_poison |= IsPoison(JobOf(key));
      ++batched_;
    }
    if (IsBroken(slot)) {
      ++tries_on_broken_hosts_;
      return KillWorker(slot, "its host is broken");
    }
    After(Hangs(job) ? kLimits.job : UpTo(job % 50 == 0 ? 5s : 400ms), [=, this] {
      Worker& worker = workers_[slot];
      if (worker.name != assign.worker) return;
      if (is_poison) return KillWorker(slot, "its job killed it");
      Send([=, this] {
        scheduler_->Finished(assign.worker, assign.lease, std::to_string(job), batch);
      });
      worker.jobs.pop_front();
      if (!worker.jobs.empty()) StartJob(slot);
    });
  }

  struct Wanted {
    Time since;
    std::set<size_t> clients;
  };

  std::mt19937_64 random_;
  Scale scale_;
  double loss_ = 0;
  bool faulty_ = true;
  Time now_{};
  Time ticked_{};
  Time calm_from_{};
  uint64_t steps_ = 0;
  uint64_t tries_on_broken_hosts_ = 0;
  uint64_t batched_ = 0;
  uint64_t names_ = 0;
  std::multimap<Time, std::function<void()>> events_;
  std::vector<Worker> workers_;
  std::vector<Client> clients_;
  std::unique_ptr<Scheduler> scheduler_;
  std::map<size_t, Wanted> wanted_;
  std::vector<bool> results_;
};

TEST(Simulation, KeepsItsInvariantsAndDrains) {
  uint64_t batched = 0;
  for (uint64_t seed = 0; seed < 1000; ++seed) {
    Simulation simulation(seed, {4 + seed % 5, 60, seed % 4 == 0 ? 30U : 6U, true, 0.01});
    ASSERT_NO_THROW(simulation.Run()) << "seed " << seed;
    batched += simulation.batched();
  }
  EXPECT_GT(batched, 100);
}

TEST(Simulation, BrokenHostsFailNoJobAndSoonGetNone) {
  for (uint64_t seed = 0; seed < 50; ++seed) {
    const size_t broken = 1 + seed % 12;
    Simulation simulation(seed, {4 + broken, 600, 20, true, 0, broken});
    ASSERT_NO_THROW(simulation.Run()) << "seed " << seed;
    EXPECT_LT(simulation.tries_on_broken_hosts(), 20 * broken) << "seed " << seed;
  }
}

// This test takes minutes, so it is disabled. docs/contributing.md has the command that runs it.
TEST(Simulation, DISABLED_OfALargeFarm) {
  Simulation simulation(1, {2000, 1'000'000, 2000, false, 0.002});
  ASSERT_NO_THROW(simulation.Run());
  std::cout << simulation.steps() << " events\n";
}

}  // namespace
}  // namespace kiln::coordinator
