// Backups, damage and broken hosts, with real processes.

#include <gmock/gmock.h>

#include <csignal>
#include <fstream>

#include "base/text.h"
#include "tests/support/farm_of_processes.h"

namespace kiln::tests {
namespace {

namespace fs = std::filesystem;
using testing::AllOf;
using testing::HasSubstr;

class Upkeep : public FarmOfProcesses {
 protected:
  void Publish(const std::string& name, int bias) {
    LargeModel(name, bias);
    Expect(0, Cat("compile ", name, ".onnxtxt -o ", name, ".kiln"));
    Expect(0, Cat("publish ", name, ".kiln m:prod --store store"));
  }

  void ExpectProd(const std::string& store, const std::string& name) {
    Expect(0, Cat("fetch m:prod -o ", store, ".kiln --store ", store));
    EXPECT_TRUE(Contents(folder_ / (store + ".kiln")) == Contents(folder_ / (name + ".kiln")));
  }

  // Damages the blob with the most bytes, and of those the one with the last name.
  void RotABlob(const std::string& where) {
    std::pair<uintmax_t, fs::path> largest;
    for (const auto& file : fs::recursive_directory_iterator(folder_ / where / "blobs")) {
      if (file.is_regular_file()) largest = std::max(largest, {file.file_size(), file.path()});
    }
    std::fstream(largest.second, std::ios::in | std::ios::out).seekp(100) << "rot";
  }

  std::string States(int status = 0, const std::string& flags = "") {
    std::string states;
    const Json list = Json::parse(Expect(status, "store backups backups --json" + flags));
    for (const Json& backup : list["backups"])
      states += Cat(backup["id"], ":", backup["state"].get<std::string>(), " ");
    return states;
  }
};

TEST_F(Upkeep, BackupsAreListedChosenAndKeptFromOtherStores) {
  for (int night = 1; night <= 3; ++night) {
    Publish(Cat("night", night), night);
    Expect(0, "store backup backups --store store");
  }
  Expect(0, "keys revoke ci --store store");
  EXPECT_THAT(Expect(0, "store stats --store store"),
              HasSubstr("the last backup is 0 minutes old"));
  fs::remove_all(folder_ / "store");
  Expect(0, "store limit 1TB --store store");
  EXPECT_THAT(Expect(1, "store backup backups --store store"), HasSubstr("another store"));
  EXPECT_EQ(States(0, " --verify"), "2:whole 3:whole ");
  EXPECT_THAT(Expect(0, "store restore backups --store latest"),
              AllOf(HasSubstr("0 minutes old"), HasSubstr("revoked"), HasSubstr("ci, host")));
  ExpectProd("latest", "night3");
  Expect(0, "store restore backups --id 2 --store earlier");
  ExpectProd("earlier", "night2");
  EXPECT_THAT(Expect(0, "store verify --store earlier"), HasSubstr("no faults"));
  EXPECT_THAT(Expect(1, "store restore backups --id 1 --store gone"), HasSubstr("no backup 1"));
  Expect(0, "store backup backups --store latest");
}

TEST_F(Upkeep, ABackupMendsTheRottenFilesThatItShares) {
  Publish("m", 1);
  Expect(0, "store backup backups --store store");
  RotABlob("backups");
  EXPECT_EQ(States(1, " --verify"), "1:damaged ");
  EXPECT_THAT(Expect(1, "store restore backups --store partial"), HasSubstr("the tag m:prod"));
  Expect(0, "store backup backups --store store");
  EXPECT_EQ(States(0, " --verify"), "1:whole 2:whole ");
}

TEST_F(Upkeep, BackupsOfADamagedStoreReplaceNoWholeOne) {
  Publish("m", 1);
  Expect(0, "store backup backups --store store");
  RotABlob("store");
  EXPECT_THAT(Expect(1, "store verify --store store"), HasSubstr("the tag m:prod has lost"));
  EXPECT_THAT(Expect(0, "store verify --store store"), HasSubstr("the tag m:prod has lost"));
  EXPECT_THAT(Expect(0, "status --store store"), HasSubstr("the tag m:prod has lost"));
  for (int night = 0; night < 2; ++night) Expect(1, "store backup backups --keep 1 --store store");
  EXPECT_EQ(States(), "1:whole 2:partial 3:partial ");
  Expect(0, "store restore backups --id 1 --store restored");
  ExpectProd("restored", "m");
  Expect(0, "publish m.kiln m:prod --store store");
  Expect(0, "store backup backups --keep 1 --store store");
  EXPECT_EQ(States(), "4:whole ");
}

TEST_F(Upkeep, PublishingAgainMendsAChunkThatNobodyKnewToBeRotten) {
  StartCoordinator();
  Publish("m", 1);
  Expect(0, "store verify --store store");
  RotABlob("store");
  Expect(0, "publish m.kiln m:prod --store store");
  ExpectProd("store", "m");
}

TEST_F(Upkeep, ABrokenHostFailsNoModelAndIsQuarantined) {
  const pid_t coordinator = StartCoordinator();
  StartWorker();
  Await(coordinator, "worker joined");
  const pid_t broken = StartWorker("-j 3 --job-memory 1MiB");
  // On a fast machine, a job may end before its worker has looked at its memory.
  for (int round = 0; round < 10; ++round) {
    for (int i = 0; i < 3; ++i) SlowModel(Cat("fleet/slow", i), 10 + 40 * i + 120 * round);
    WaitFor(Submit("fleet"));
    if (Expect(0, "status" + As("ci")).find("is quarantined for") != std::string::npos) break;
  }

  // Starting it again changes nothing.
  Stop(broken, SIGKILL);
  StartWorker("-j 2 --job-memory 1MiB");
  const auto workers = [&] { return Status()["failing_hosts"][0]["workers"]; };
  for (int tries = 0; tries < 1000 && workers() != 2;) ++tries;
  EXPECT_EQ(workers(), 2);
  EXPECT_THAT(Expect(0, "status" + As("ci")),
              AllOf(HasSubstr("is quarantined for"), HasSubstr("its 1 MiB of memory")));
}

TEST_F(Upkeep, TheLogsSayWhoMadeAChange) {
  const pid_t coordinator = StartCoordinator();
  Publish("m", 1);
  Expect(0, "publish m.kiln m:prod" + As("ci"));
  Expect(0, "tag remove m:prod" + As("ci"));
  EXPECT_THAT(Stop(coordinator, SIGTERM).output,
              testing::ContainsRegex(R"(tag removed.*"by":"ci")"));
  const Json last = Json::parse(Expect(0, "store log --json --store store"))["changes"].back();
  EXPECT_EQ(last["event"], "tag removed");
  EXPECT_EQ(last["by"], "ci");
  EXPECT_EQ(last["team"], "vision");
}

}  // namespace
}  // namespace kiln::tests
