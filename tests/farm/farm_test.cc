#include <gmock/gmock.h>

#include <csignal>
#include <random>
#include <thread>

#include "base/atomic_file.h"
#include "client/rpc/key_file.h"
#include "tests/support/farm_of_processes.h"

namespace kiln::tests {
namespace {

namespace fs = std::filesystem;
using namespace std::chrono_literals;
using testing::AllOf;
using testing::HasSubstr;
using testing::Not;

TEST_F(FarmOfProcesses, DeliversABuildWhoseClientAndFilesAreGone) {
  LargeModel("fleet/large", 1);
  Model("fleet/odd", "1, 2, 3, 4", "StringNormalizer");
  WriteFile(folder_ / "fleet/cut.onnx", "\x08\x0A\x3A\x7F\x0A");
  const pid_t first = StartCoordinator();
  const std::string id = Submit("fleet");
  fs::rename(folder_ / "fleet", folder_ / "moved");
  Stop(first, SIGKILL);
  StartWorker();
  StartCoordinator();

  const Json report = WaitFor(id, 1);
  EXPECT_EQ(report["build"], id);
  EXPECT_THAT(report["models"][0]["error"], HasSubstr("fleet/cut.onnx: the file is truncated"));
  EXPECT_EQ(report["models"][2]["unsupported_ops"], Json({"StringNormalizer"}));
  ExpectAsLocal("moved/large");
  EXPECT_EQ(std::distance(fs::directory_iterator(folder_ / "out"), {}), 1);
  EXPECT_EQ(Status(id)["failures"].size(), 2);
  EXPECT_THAT(Expect(0, "status" + As("ci")),
              AllOf(HasSubstr(id + "  vision  finished"), HasSubstr("x86-64-v2")));

  Expect(0, "trace -o trace.json" + As("ci") + id);
  std::multiset<std::string> spans;
  for (const Json trace = Json::parse(Contents(folder_ / "trace.json"));
       const Json& event : trace["traceEvents"])
    spans.insert(event["name"]);
  EXPECT_THAT(spans,
              testing::IsSupersetOf({"plan large", "compile large", "link large", "plan odd"}));
}

TEST_F(FarmOfProcesses, UploadsOnlyTheChunksThatItLacks) {
  LargeModel("base", 1);
  LargeModel("tuned", 2);
  StartCoordinator();
  EXPECT_THAT(Expect(0, "submit base.onnxtxt" + As("ci")), HasSubstr("2.4 MB of 2.4 MB"));
  EXPECT_THAT(Expect(0, "submit tuned.onnxtxt" + As("ci")), HasSubstr("; 4 B of 2.4 MB"));
}

TEST_F(FarmOfProcesses, TriesOnlyTheFailuresAgain) {
  Model("fleet/good");
  Model("fleet/repaired", "1, 2, 3, 4", "StringNormalizer");
  StartCoordinator();
  StartWorker();
  const std::string id = Submit("fleet");
  WaitFor(id, 1);
  Model("fleet/repaired");
  EXPECT_THAT(WaitFor(Submit("--only-failed " + id), 1)["models"].at(0)["error"],
              HasSubstr("StringNormalizer"));
  const Json models = WaitFor(Submit("fleet --only-failed " + id))["models"];
  ASSERT_EQ(models.size(), 1);
  EXPECT_EQ(models[0]["name"], "repaired");
}

TEST_F(FarmOfProcesses, ABuildThatNoWorkerMatchesSaysSoUntilItIsCancelled) {
  Model("m");
  const pid_t coordinator = StartCoordinator();
  StartWorker();
  Await(coordinator, "worker joined");
  const std::string id = Submit("m.onnxtxt --compiler next");
  EXPECT_THAT(Status(id)["obstacle"], HasSubstr("no worker has the compiler next"));
  EXPECT_THAT(Expect(3, "wait --timeout 0" + As("ci") + id), HasSubstr("the time is up"));
  const pid_t waiting = Start("wait" + As("ci") + id);
  Await(waiting, "waiting: no worker has the compiler next");
  Expect(0, "cancel" + As("ci") + id);
  EXPECT_THAT(Wait(waiting).output, HasSubstr("m.onnxtxt: the build was cancelled"));
  Expect(0, "cancel --forget" + As("ci") + id);
  EXPECT_THAT(Expect(1, "status" + As("ci") + id), HasSubstr("there is no build"));
}

TEST_F(FarmOfProcesses, CompileOutlivesTheCoordinatorAndLeavesNoWeights) {
  SlowModel("slow", 10);
  LargeModel("large", 1);
  const pid_t coordinator = StartCoordinator();
  const pid_t worker = StartWorker();
  const pid_t compile = Start("compile slow.onnxtxt large.onnxtxt -o out" + As("ci"));
  BusyWorkerOf(worker);
  Stop(coordinator, SIGKILL);
  StartCoordinator();
  EXPECT_EQ(Wait(compile).status, 0);
  ExpectAsLocal("slow");
  ExpectAsLocal("large");
  EXPECT_LT(Json::parse(Expect(0, "store stats --json --store store"))["bytes"], 1'000'000);
}

TEST_F(FarmOfProcesses, AWorkerDrainsOnSigtermAtNoCostToItsJob) {
  SlowModel("m", 10);
  const pid_t coordinator = StartCoordinator("--store store --tries 1");
  const pid_t worker = StartWorker();
  const std::string id = Submit("m.onnxtxt");
  BusyWorkerOf(worker);
  EXPECT_EQ(Stop(worker, SIGTERM).status, 0);
  StartWorker();
  WaitFor(id);
  EXPECT_THAT(OutputOf(coordinator), Not(HasSubstr("it ended")));
}

TEST_F(FarmOfProcesses, AFrozenWorkerLosesItsLease) {
  SlowModel("m", 10);
  const pid_t coordinator = StartCoordinator("--store store --lease 2s");
  const pid_t frozen = StartWorker();
  const std::string id = Submit("m.onnxtxt");
  kill(BusyWorkerOf(frozen), SIGSTOP);
  StartWorker();
  WaitFor(id);
  Await(coordinator, "it fell silent");
}

TEST_F(FarmOfProcesses, AJobThatTakesTooMuchMemoryFailsAloneWithAReproducer) {
  HugeGraph("fleet/huge");
  Model("fleet/small");
  StartCoordinator("--store store --tries 2");
  // Under AddressSanitizer, even the small model's worker reaches 100 MiB.
  StartWorker("-j 2 --job-memory 160MiB");
  const Json models = WaitFor(Submit("fleet"), 1)["models"];
  EXPECT_THAT(models[0]["error"],
              AllOf(HasSubstr("failed 2 times"), HasSubstr("more than its 160 MiB of memory")));
  EXPECT_EQ(models[0]["reproducer"], "out/huge.repro");
  EXPECT_EQ(models[1]["status"], "ok") << models[1];
}

TEST_F(FarmOfProcesses, AJobThatKeepsCrashingOrHangingCanBeReplayed) {
  HugeGraph("huge");
  SlowModel("slow", 10);
  const pid_t coordinator = StartCoordinator("--store store --tries 1 --job-timeout 1ms");
  const pid_t worker = StartWorker();
  EXPECT_THAT(WaitFor(Submit("huge.onnxtxt"), 1)["models"][0]["error"],
              HasSubstr("ran past the coordinator's --job-timeout"));

  Stop(worker, SIGTERM);
  Stop(coordinator, SIGTERM);
  StartCoordinator("--store store --tries 1");
  const pid_t pool = StartWorker();
  Await(pool, "\"connected\"");
  const std::string id = Submit("slow.onnxtxt");
  kill(BusyWorkerOf(pool), SIGKILL);
  EXPECT_THAT(WaitFor(id, 1)["models"][0]["error"], HasSubstr("it ended on signal 9"));
  EXPECT_THAT(Expect(0, "replay out/slow.repro"),
              AllOf(HasSubstr("signal 9"), HasSubstr("here it succeeded")));
  EXPECT_THAT(Expect(1, "replay slow.onnxtxt"), HasSubstr("slow.onnxtxt: "));
}

TEST_F(FarmOfProcesses, RefusesUnknownAndRevokedKeysAndWrongRoles) {
  Model("m");
  const pid_t coordinator = StartCoordinator();
  EXPECT_EQ(fs::status(folder_ / "ci.key").permissions(),
            fs::perms::owner_read | fs::perms::owner_write);
  EXPECT_THAT(Expect(1, "keys create ci2 --role admin -o ci.key --store store"),
              HasSubstr("File exists"));
  client::WriteKeyFile(folder_ / "unknown.key",
                       {client::ReadKeyFile(folder_ / "ci.key").farm_key, protocol::NewKeyPair()},
                       "");
  Expect(0, "keys create elsewhere --role admin --store other");
  EXPECT_THAT(Expect(3, "status" + As("unknown")), HasSubstr("refused the key"));
  EXPECT_THAT(Expect(3, "status" + As("elsewhere")), HasSubstr("may be for another farm"));
  EXPECT_THAT(Expect(3, "status --no-auth --farm " + endpoint_), HasSubstr("--no-auth"));
  EXPECT_THAT(Expect(2, "status --farm " + endpoint_), HasSubstr("needs a key"));
  EXPECT_THAT(Expect(2, "coordinator --no-auth --listen tcp://0.0.0.0:0"),
              HasSubstr("only for loopback"));
  EXPECT_THAT(Expect(3, "submit m.onnxtxt" + As("host")), HasSubstr("needs the role submitter"));
  EXPECT_THAT(Expect(3, "keys list" + As("ci")), HasSubstr("needs the role admin"));
  EXPECT_THAT(Expect(3, "worker -j 1" + As("ci")), HasSubstr("needs the role worker"));

  const pid_t worker = StartWorker();
  Await(coordinator, "worker joined");
  Expect(0, "keys revoke host --store store");
  EXPECT_THAT(Wait(worker).output, HasSubstr("refused the key"));
  EXPECT_THAT(Expect(3, "worker -j 1" + As("host")), HasSubstr("refused the key"));
  EXPECT_EQ(Json::parse(Expect(0, "keys list --json --store store"))["keys"][1]["revoked"], true);
}

TEST_F(FarmOfProcesses, NeedsNoKeysOnLoopbackIfToldSo) {
  Model("m");
  StartCoordinator("--store store --no-auth");
  Start("worker -j 1 --no-auth --farm " + endpoint_);
  EXPECT_EQ(Compile("m.onnxtxt --no-auth --farm " + endpoint_)["kernels"]["compiled"], 2);
  EXPECT_THAT(Expect(3, "status" + As("ci")), HasSubstr("--no-auth"));
}

TEST_F(FarmOfProcesses, ABackupMadeOnlineHasTheKeysAndTheBuilds) {
  LargeModel("m", 1);
  const pid_t coordinator = StartCoordinator();
  const std::string id = Submit("m.onnxtxt");
  Expect(0, "store gc --limit 0 --store store");
  Expect(0, "store backup backups --store store");
  Stop(coordinator, SIGKILL);
  EXPECT_THAT(Expect(1, "store restore backups --store store"), HasSubstr("has a store already"));
  fs::remove_all(folder_ / "store");
  EXPECT_THAT(Expect(3, "store verify --store store"), HasSubstr("there is no store"));
  Expect(0, "store restore backups --store store");
  StartCoordinator();
  StartWorker();
  WaitFor(id);
  ExpectAsLocal("m");
}

TEST_F(FarmOfProcesses, KillingTheOwnerAtRandomMomentsLeavesTheStoreClean) {
  for (int i = 0; i < 3; ++i) SlowModel(Cat("fleet/slow", i), 10 + 40 * i);
  LargeModel("fleet/large", 1);
  pid_t coordinator = StartCoordinator();
  StartWorker("-j 2");
  const pid_t submit = Start("submit -q fleet" + As("ci"));
  std::mt19937 random(1);
  for (int kill = 0; kill < 15; ++kill) {
    std::this_thread::sleep_for(1ms * (random() % 700));
    Stop(coordinator, SIGKILL);
    // The next owner dies too, while it recovers the store.
    const pid_t recovering = Start("store gc --store store");
    std::this_thread::sleep_for(1ms * (random() % 100));
    Stop(recovering, SIGKILL);
    EXPECT_THAT(Expect(0, "store verify --store store"), HasSubstr("no faults"));
    coordinator = StartCoordinator();
  }
  WaitFor(Wait(submit).output.substr(0, 16));
  ExpectAsLocal("fleet/large");
  ExpectAsLocal("fleet/slow1");
}

}  // namespace
}  // namespace kiln::tests
