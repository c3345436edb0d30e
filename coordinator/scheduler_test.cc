#include "coordinator/scheduler.h"

#include <gmock/gmock.h>

#include <map>
#include <optional>
#include <random>

namespace kiln {
namespace {

using namespace std::chrono_literals;

Job JobNamed(const std::string& name, const std::string& compiler = "c") {
  return {DigestOf(name), schema::JobKind::COMPILE, compiler, name};
}

template <typename Command>
Command Only(Scheduler& scheduler) {
  const std::vector<Scheduler::Command> commands = scheduler.TakeCommands();
  EXPECT_EQ(commands.size(), 1);
  return std::get<Command>(commands.at(0));
}

TEST(Scheduler, GivesAJobOnceAndOnlyToAMatchingWorker) {
  Scheduler scheduler({}, 1);
  scheduler.Heartbeat("other", "another compiler", 0);
  scheduler.Submit(JobNamed("a"));
  scheduler.Submit(JobNamed("a"));
  EXPECT_TRUE(scheduler.TakeCommands().empty());
  scheduler.Heartbeat("first", "c", 0);
  scheduler.Heartbeat("second", "c", 0);
  EXPECT_EQ(Only<Scheduler::Assign>(scheduler).worker, "first");
}

TEST(Scheduler, AJobThatKeepsKillingItsWorkerFails) {
  Scheduler scheduler({.tries = 2}, 1);
  scheduler.Submit(JobNamed("a"));
  for (int number = 0; const char* cause : {"", "", "it crashed", "it crashed again"}) {
    const std::string worker = Cat("worker", number++);
    scheduler.Heartbeat(worker, "c", 0);
    EXPECT_EQ(Only<Scheduler::Assign>(scheduler).worker, worker);
    scheduler.WorkerLost(worker, cause);
  }
  EXPECT_THAT(
      std::get<Error>(Only<Scheduler::Done>(scheduler).outcome).what(),
      testing::HasSubstr("failed 2 times; the last time, its worker was lost: it crashed again"));
}

TEST(Scheduler, AbortsAJobThatRunsTooLong) {
  Scheduler scheduler({.job = 10s}, 7);
  scheduler.Heartbeat("w", "c", 0);
  scheduler.Submit(JobNamed("a"));
  EXPECT_EQ(Only<Scheduler::Assign>(scheduler).lease, 7);
  scheduler.Tick(11s);
  EXPECT_EQ(Only<Scheduler::Abort>(scheduler).lease, 7);
}

// Workers die, fall silent, miss their jobs and answer late, at random.
TEST(Scheduler, EveryJobEndsOnceWithItsOwnResultWhateverFails) {
  constexpr int kJobs = 60;
  for (unsigned seed = 0; seed < 40; ++seed) {
    std::mt19937 random(seed);
    Scheduler scheduler({.silence = 5s, .tries = 1000}, 1);
    std::map<std::string, std::optional<Scheduler::Assign>> workers;
    std::map<Digest, int> ended;
    for (int i = 0; i < kJobs; ++i) scheduler.Submit(JobNamed(Cat(i)));
    for (int now = 0; now < 500; ++now) {
      scheduler.Tick(now * 1s);
      if (workers.size() < 5) workers[Cat("w", now)];
      std::erase_if(workers, [&](const auto& worker) {
        const unsigned fate = random() % 30;
        if (fate == 0) scheduler.WorkerLost(worker.first, "killed");
        return fate < 2;
      });
      for (auto& [name, job] : workers) {
        if (random() % 2 == 0) scheduler.Heartbeat(name, "c", job ? job->lease : 0);
        if (!job || random() % 3 > 0) continue;
        scheduler.Finished(name, job->lease, job->input);
        job.reset();
      }
      for (const Scheduler::Command& command : scheduler.TakeCommands()) {
        const auto* assign = std::get_if<Scheduler::Assign>(&command);
        if (assign != nullptr && workers.contains(assign->worker) && random() % 10 > 0)
          workers[assign->worker] = *assign;
        if (const auto* done = std::get_if<Scheduler::Done>(&command)) {
          ASSERT_EQ(DigestOf(std::get<std::string>(done->outcome)), done->key);
          ASSERT_EQ(++ended[done->key], 1);
        }
      }
    }
    EXPECT_EQ(ended.size(), kJobs) << seed;
  }
}

}  // namespace

}  // namespace kiln
