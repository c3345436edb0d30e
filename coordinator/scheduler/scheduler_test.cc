#include "coordinator/scheduler/scheduler.h"

#include <gmock/gmock.h>

namespace kiln::coordinator {
namespace {

using namespace std::chrono_literals;
using schema::Priority;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;

class Scheduling : public testing::Test {
 protected:
  void Want(const std::string& name, const Share& share = {"team"}, uint64_t cost = 0,
            schema::JobKind kind = schema::JobKind::COMPILE) {
    names_[DigestOf(name)] = name;
    scheduler_.Want({DigestOf(name), kind, {"c", "t"}, cost}, share);
  }

  void Join(const std::string& worker, const Capabilities& capabilities = {"c", {"t"}}) {
    scheduler_.Heartbeat(worker, {capabilities}, 0);
  }

  // Takes all the scheduler's commands, and returns the names of the jobs that start.
  std::vector<std::string> Started() {
    std::vector<std::string> started;
    while (const std::optional<Scheduler::Command> command = scheduler_.NextCommand()) {
      if (const auto* assign = std::get_if<Scheduler::Assign>(&*command)) {
        started.push_back(names_.at(assign->key));
        leases_[assign->worker] = assign->lease;
      } else if (const auto& tried = std::get<Scheduler::Tried>(*command); tried.last) {
        const auto* error = std::get_if<Error>(&tried.outcome);
        outcomes_.push_back(error != nullptr ? error->what()
                                             : std::get<std::string>(tried.outcome));
      }
    }
    return started;
  }

  // Adds workers, and counts the jobs that start by the first letter of their names.
  std::map<char, int> Shares(int workers) {
    for (int i = 0; i < workers; ++i) Join(Cat(i));
    std::map<char, int> shares;
    for (const std::string& name : Started()) ++shares[name[0]];
    return shares;
  }

  Scheduler scheduler_{{.silence = 10s, .job = 60s, .tries = 2}, 1};
  std::map<Digest, std::string> names_;
  std::map<std::string, uint64_t> leases_;
  std::vector<std::string> outcomes_;
};

TEST_F(Scheduling, ALostBatchCostsNoTryAndItsJobsThenRunAlone) {
  for (int i = 0; i < 9; ++i) Want(Cat("job", i));
  Join("w");
  Started();
  scheduler_.Finished("w", leases_["w"], "first", {.appetite = 3});
  EXPECT_THAT(Started(), ElementsAre("job1"));
  EXPECT_EQ(scheduler_.running(), 3);
  scheduler_.Finished("w", leases_["w"], "second", {.more = {"third"}, .appetite = 3});
  EXPECT_THAT(Started(), ElementsAre("job3"));
  EXPECT_THAT(outcomes_, ElementsAre("first", "second", "third"));
  scheduler_.WorkerDied("w", "it crashed");
  Join("v");
  for (const char* name : {"job3", "job4", "job5"}) {
    EXPECT_THAT(Started(), ElementsAre(name));
    EXPECT_EQ(scheduler_.running(), 1);
    scheduler_.Finished("v", leases_["v"], "done", {.appetite = 3});
  }
  EXPECT_EQ(scheduler_.pools().all().at(0)->tries_failed, 0);
}

class SchedulingOnHosts : public Scheduling {
 protected:
  // A worker's host is the first letter of its name.
  void Beat(const std::string& worker, uint32_t pool = 1) {
    scheduler_.Heartbeat(worker, {{"c", {"t"}}, "", worker.substr(0, 1), "", pool}, 0);
  }
  void End(const std::string& worker, const protocol::Outcome& outcome) {
    scheduler_.Finished(worker, leases_.extract(worker).mapped(), outcome);
  }
  std::string QuarantineOf(const std::string& worker) {
    return scheduler_.workers().at(worker).pool->quarantine;
  }
};

TEST_F(SchedulingOnHosts, AJobThatFailedWaitsForAnotherHost) {
  Beat("b1");
  Want("long");
  Started();
  for (const char* worker : {"a1", "a2"}) Beat(worker);
  Beat("a3", 2);
  Want("job");
  Started();
  End("a1", Transient("it crashed"));
  EXPECT_THAT(Started(), IsEmpty());
  End("b1", "long");
  EXPECT_THAT(Started(), ElementsAre("job"));
  EXPECT_TRUE(leases_.contains("b1"));
}

TEST_F(SchedulingOnHosts, AnInternalErrorGetsOneTryOnAnotherHost) {
  for (const char* worker : {"a1", "b1", "c1"}) Beat(worker);
  Want("job");
  for (const char* worker : {"a1", "b1"}) {
    EXPECT_THAT(Started(), ElementsAre("job"));
    End(worker, Internal("wrong"));
  }
  EXPECT_THAT(Started(), IsEmpty());
  EXPECT_THAT(outcomes_, ElementsAre("internal error: wrong"));
  EXPECT_EQ(QuarantineOf("a1"), "");
}

TEST_F(SchedulingOnHosts, QuarantinesAHostForAWhileEvenIfItIsStartedAgain) {
  Beat("b1");
  for (uint32_t i = 0; i < 3; ++i) {
    Beat(Cat("a", i), i);
    EXPECT_EQ(QuarantineOf(Cat("a", i)), "");
    for (int good = 0; good < 50; ++good) {
      Want("good");
      Started();
      End(Cat("a", i), "done");
    }
    Want(Cat("job", i));
    Started();
    scheduler_.WorkerDied(Cat("a", i), "it ran out of memory");
    Started();
    End("b1", "done");
  }
  Beat("a9", 9);
  EXPECT_THAT(QuarantineOf("a9"), HasSubstr("it ran out of memory"));
  for (const char* name : {"first", "second"}) Want(name);
  EXPECT_THAT(Started(), ElementsAre("first"));

  // It still takes what no other host can.
  scheduler_.WorkerLost("b1", "");
  scheduler_.Tick(3s);
  EXPECT_THAT(Started(), ElementsAre("first"));
  End("a9", "done");
  for (auto now = 5s; now < 301s; now += 5s) {
    EXPECT_NE(QuarantineOf("a9"), "");
    Beat("a9", 9);
    scheduler_.Tick(now);
  }
  EXPECT_EQ(QuarantineOf("a9"), "");
}

TEST_F(SchedulingOnHosts, OneOutageIsNoCauseForAQuarantine) {
  for (int i = 0; i < 5; ++i) {
    Beat(Cat("a", i));
    Want(Cat("job", i));
  }
  Started();
  Beat("b1");
  for (int i = 0; i < 5; ++i) scheduler_.WorkerLost(Cat("a", i), "it fell silent");
  for (int i = 0; i < 5; ++i) {
    Started();
    End("b1", "done");
  }
  Beat("a9");
  EXPECT_EQ(QuarantineOf("a9"), "");
}

TEST_F(Scheduling, GivesAMeasurementItsHostAlone) {
  const auto beat = [&](const std::string& worker) {
    const std::string host = worker.substr(0, 1);
    const Capabilities capabilities{.compiler = "c", .targets = {"t"}, .measures = {host}};
    const auto& workers = scheduler_.workers();
    const bool works = workers.contains(worker) && leases_.contains(worker);
    scheduler_.Heartbeat(worker, {capabilities, "", host}, works ? leases_[worker] : 0);
  };
  const auto finish = [&](const std::string& worker) {
    scheduler_.Finished(worker, leases_.extract(worker).mapped(), "done");
  };
  beat("a1");
  Want("long");
  EXPECT_THAT(Started(), ElementsAre("long"));
  for (const char* worker : {"a2", "a3"}) beat(worker);
  names_[DigestOf("measure")] = "measure";
  scheduler_.Want({DigestOf("measure"), schema::JobKind::MEASURE, {"c", "a", "", true}}, {"team"});
  Want("next");
  for (auto now = 4s; now < 50s; now += 4s) {
    EXPECT_THAT(Started(), IsEmpty());
    scheduler_.Tick(now);
    for (const char* worker : {"a1", "a2", "a3"}) beat(worker);
  }
  finish("a1");
  EXPECT_THAT(Started(), ElementsAre("measure"));
  beat("b1");
  Want("last");
  EXPECT_THAT(Started(), ElementsAre("next"));
  finish("a2");
  EXPECT_THAT(Started(), ElementsAre("last"));
  EXPECT_EQ(scheduler_.BrokenInvariant(), "");
}

TEST_F(Scheduling, GivesAJobOnceAndOnlyToAMatchingWorker) {
  Join("other compiler", {"d", {"t"}});
  Join("other target", {"c", {"u"}});
  Want("a", {"one"});
  Want("a", {"two"});
  EXPECT_THAT(Started(), IsEmpty());
  Join("first");
  Join("second");
  EXPECT_THAT(Started(), ElementsAre("a"));
  EXPECT_TRUE(leases_.contains("first"));
}

TEST_F(Scheduling, TakesAResultOnlyFromTheHolderOfTheLease) {
  Want("a");
  Join("holder");
  Started();
  Join("other");
  scheduler_.Finished("other", leases_["holder"], "not its job");
  scheduler_.Finished("holder", leases_["holder"] + 1, "not its lease");
  scheduler_.Finished("holder", leases_["holder"], "right");
  scheduler_.Finished("holder", leases_["holder"], "again");
  Started();
  EXPECT_THAT(outcomes_, ElementsAre("right"));
}

TEST_F(Scheduling, ALostWorkerCostsATryUnlessItLeftOnPurpose) {
  Want("a");
  for (int number = 0; const char* cause : {"", "", "it crashed", "it crashed again"}) {
    Join(Cat(++number));
    EXPECT_THAT(Started(), ElementsAre("a"));
    scheduler_.WorkerLost(Cat(number), cause);
  }
  Started();
  EXPECT_THAT(outcomes_,
              ElementsAre(HasSubstr(
                  "failed 2 times; the last time, its worker was lost: it crashed again")));
}

TEST_F(Scheduling, GivesUpOnAJobThatHangsThoughItsWorkerLives) {
  Want("a");
  for (auto now = 0s; now < 150s; ++now) {
    scheduler_.Tick(now);
    if (now % 72s == 0s) Join(Cat(now.count()));
    for (const auto& [worker, lease] : leases_) scheduler_.Heartbeat(worker, {{"c", {"t"}}}, lease);
    Started();
  }
  EXPECT_THAT(outcomes_, ElementsAre(HasSubstr("it ran for more than 60 s")));
}

TEST_F(Scheduling, TeamsShareWorkersEquallyWhateverTheirQueues) {
  for (int i = 0; i < 1000; ++i) Want(Cat("a", i), {"a"});
  for (int i = 0; i < 10; ++i) Want(Cat("b", i), {"b"});
  for (int i = 0; i < 2; ++i) Want(Cat("c", i), {"c"});
  EXPECT_EQ(Shares(12), (std::map<char, int>{{'a', 5}, {'b', 5}, {'c', 2}}));
}

TEST_F(Scheduling, CiOvertakesANightlyBuildWithoutStarvingIt) {
  for (int i = 0; i < 100; ++i) Want(Cat("n", i), {"team", Priority::NORMAL});
  for (int i = 0; i < 100; ++i) Want(Cat("c", i), {"team", Priority::HIGH});
  EXPECT_EQ(Shares(34), (std::map<char, int>{{'c', 32}, {'n', 2}}));
}

TEST_F(Scheduling, FinishesModelsBeforeStartingMoreAndLongJobsFirst) {
  Want("plan", {"team"}, 99, schema::JobKind::PLAN);
  Want("short", {"team"}, 1);
  Want("long", {"team"}, 9);
  Want("link", {"team"}, 0, schema::JobKind::LINK);
  Want("withdrawn", {"team"}, 5);
  scheduler_.Withdraw(DigestOf("withdrawn"), {"team"});
  for (int i = 0; i < 5; ++i) Join(Cat(i));
  EXPECT_THAT(Started(), ElementsAre("link", "long", "short", "plan"));
}

}  // namespace
}  // namespace kiln::coordinator
