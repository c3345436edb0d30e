#include "artifacts/store/store.h"

#include <gmock/gmock.h>

#include <fstream>
#include <random>

#include "artifacts/store/collect.h"
#include "artifacts/store/failing_disk.h"
#include "artifacts/store/purge.h"
#include "artifacts/store/verify.h"

namespace kiln::artifacts {
namespace {

namespace fs = std::filesystem;
using testing::ElementsAre;
using testing::IsEmpty;

std::string Noise(size_t size, unsigned seed = 0) {
  std::string bytes(size, '\0');
  std::ranges::generate(bytes, std::mt19937(seed));
  return bytes;
}

class StoreTest : public testing::Test {
 protected:
  Store& Reopen() {
    store_.reset();
    return *(store_ = std::make_unique<Store>(folder_, StoreOptions(), [this] { return now_; }));
  }

  // Advances the clock by an hour, and stores an entry of 100 bytes.
  void Put(const std::string& name, const Provenance& provenance = {"a"}) {
    now_ += std::chrono::hours(1);
    store_->Put(DigestOf(name), name + std::string(100 - name.size(), ' '), provenance);
  }

  std::string Names() {
    std::string names;
    for (char name = 'a'; name <= 'z'; ++name) {
      if (store_->Peek(DigestOf({&name, 1}))) names += name;
    }
    return names;
  }

  std::vector<std::string> Faults() {
    uint64_t entries = 0;
    Verify(*store_, entries).Finish();
    return store_->TakeFaults();
  }

  Usage Collect(const Excess& excess, const std::vector<Digest>& roots = {}) {
    Collection collection(*store_);
    collection.Mark(roots).Finish();
    collection.Sweep(excess).Finish();
    return collection.removed();
  }

  void WriteRow(const std::string& row, const std::string& value) {
    store_->WithDatabase([&](Database& database) { database.Write({{row, value}}); });
  }

  void SetUp() override { Reopen(); }

  fs::path folder_ =
      fs::path(testing::TempDir()) / testing::UnitTest::GetInstance()->current_test_info()->name();
  WallTime now_{};
  std::unique_ptr<Store> store_;
};

TEST_F(StoreTest, KeepsEntriesAcrossOpens) {
  store_->Put(DigestOf("key"), "bytes", {"vision", {DigestOf("part")}, {"host1"}});
  EXPECT_EQ(Reopen().Get(DigestOf("key")), "bytes");
  const Provenance found = store_->Find(DigestOf("key")).value_or(Entry()).provenance;
  EXPECT_EQ(found.owner, "vision");
  EXPECT_THAT(found.references, ElementsAre(DigestOf("part")));
  EXPECT_THAT(found.suppliers, ElementsAre("host1"));
  EXPECT_FALSE(store_->Get(DigestOf("other")));
}

TEST_F(StoreTest, RefusesANewerFormat) {
  WriteRow("version", "99");
  EXPECT_THAT([&] { Reopen(); },
              testing::ThrowsMessage<Error>(testing::HasSubstr("format version 99")));
  fs::rename(folder_ / "version-2", folder_ / "version-3");
  EXPECT_THAT([&] { Reopen(); },
              testing::ThrowsMessage<Error>(testing::HasSubstr("format version 3")));
}

TEST_F(StoreTest, AgreesWithAMapWhenKeysShareBytes) {
  std::mt19937 random(1);
  std::map<Digest, std::pair<std::string, std::string>> expected;
  for (int step = 0; step < 2000; ++step) {
    const Digest key = DigestOf(Cat(random() % 12));
    if (random() % 3 == 0) {
      store_->Erase(key);
      expected.erase(key);
    } else {
      const auto& [bytes, team] = expected[key] = {Noise(random() % 4 * 20'000), Cat(random() % 3)};
      // Uploads go to the blob store, and what a worker made to the database.
      store_->Put(key, bytes, {team, {}, std::vector<std::string>(random() % 2, "host")});
    }
    if (step % 100 != 0) continue;
    std::map<std::string, Usage> usage;
    Reopen();
    for (const auto& [each, value] : expected) {
      ASSERT_TRUE(store_->Get(each) == value.first);
      usage[value.second] = {usage[value.second].entries + 1,
                             usage[value.second].bytes + value.first.size()};
    }
    ASSERT_EQ(store_->usage(), usage);
    ASSERT_THAT(Faults(), IsEmpty());
  }
}

TEST_F(StoreTest, DropsAnEntryWhoseBytesAreWrong) {
  for (const char* name : {"read", "verified"}) {
    store_->Put(DigestOf(name), name, {"a", {}, {"host"}});
    WriteRow(ContentRow(DigestOf(name)), "other bytes");
  }
  EXPECT_FALSE(store_->Get(DigestOf("read")));
  Reopen();
  EXPECT_THAT(Faults(), ElementsAre(testing::HasSubstr(DigestOf("read").Hex()),
                                    testing::HasSubstr(DigestOf("verified").Hex())));
  EXPECT_EQ(store_->TotalUsage(), Usage());
}

TEST_F(StoreTest, KeepsMostOfItsCacheWhenATableIsDamaged) {
  for (unsigned i = 0; i < 1000; ++i)
    store_->Put(DigestOf(Cat(i)), Noise(500, i), {"a", {}, {"host"}});
  Reopen();
  store_.reset();
  for (const fs::directory_entry& file : fs::directory_iterator(folder_ / "db")) {
    for (const double part : {0.3, 0.9}) {
      if (file.path().extension() == ".sst")
        std::fstream(file.path(), std::ios::in | std::ios::out).seekp(part * file.file_size())
            << "damage";
    }
  }
  Reopen();
  int kept = 0;
  for (unsigned i = 0; i < 1000; ++i) {
    const std::optional<std::string> bytes = store_->Get(DigestOf(Cat(i)));
    kept += bytes ? 1 : 0;
    ASSERT_TRUE(!bytes || bytes == Noise(500, i));
  }
  EXPECT_GT(kept, 900);
  EXPECT_THAT(Faults(), ElementsAre(testing::HasSubstr("the database was damaged")));
  EXPECT_THAT(Faults(), IsEmpty());
}

TEST_F(StoreTest, GivesTheSpaceOfABlobBackAtOnce) {
  const uint64_t empty = FailingDisk::SpaceOf(folder_);
  for (unsigned i = 0; i < 8; ++i) store_->Put(DigestOf(Cat(i)), Noise(1'000'000, i), {"a"});
  EXPECT_NEAR(Reopen().DiskBytes(), 8'000'000, 200'000);
  Collect({{{"", UINT64_MAX}}}, {DigestOf("3")});
  EXPECT_NEAR(store_->DiskBytes(), 1'000'000, 200'000);
  EXPECT_NEAR(FailingDisk::SpaceOf(folder_) - empty, 1'000'000, 200'000);
}

TEST_F(StoreTest, ABlobThatAPowerCutToreIsNotTakenForStored) {
  Put("a");
  const Digest digest = store_->Peek(DigestOf("a")).value().digest;
  store_.reset();
  fs::rename(folder_ / BlobStore::PathOf(digest), folder_ / "blobs/new" / digest.Hex());
  fs::resize_file(folder_ / "blobs/new" / digest.Hex(), 0);
  EXPECT_FALSE(Reopen().Peek(DigestOf("a")));
}

TEST_F(StoreTest, ABlobThatIsPutAgainSurvivesItsRemoval) {
  Put("a");
  store_->Erase(DigestOf("a"));
  Put("a");
  store_->blobs().RemoveDiscarded();
  EXPECT_TRUE(store_->Get(DigestOf("a")));
}

TEST_F(StoreTest, OnlyItsOwnerCanReadIt) {
  Put("a");
  store_->WriteRecords({{"farm-key", "secret"}});
  fs::permissions(folder_, fs::perms(0755));
  fs::permissions(folder_ / "db", fs::perms(0755));
  Reopen();
  for (const fs::directory_entry& each : fs::directory_iterator(folder_)) {
    if (each.is_regular_file() && each.file_size() == 0) continue;
    EXPECT_EQ(each.status().permissions() & fs::perms(0077), fs::perms::none) << each.path();
  }
}

TEST_F(StoreTest, TheJournalStaysShortAndCanRestoreAllRecords) {
  for (unsigned i = 0; i < 500; ++i) {
    store_->WriteRecords(
        {{Cat("tag/", i % 3), Noise(10'000, i)}, {Cat("tag/", (i + 1) % 3), std::nullopt}},
        Durability::kSurvivesTheProcess);
    store_->Maintain();
  }
  EXPECT_LT(fs::file_size(folder_ / "records/journal"), 2'000'000);
  store_.reset();
  fs::remove_all(folder_ / "db");
  EXPECT_EQ(Reopen().ReadRecord("tag/0"), Noise(10'000, 498));
  EXPECT_EQ(store_->ReadRecord("tag/1"), Noise(10'000, 499));
  EXPECT_FALSE(store_->ReadRecord("tag/2"));
}

TEST_F(StoreTest, NamesTheTagsWhenBothCopiesOfTheRecordsAreDamaged) {
  for (const char* value : {"first", "second"}) store_->WriteRecords({{"tag/a/m:prod", value}});
  store_.reset();
  for (const fs::directory_entry& file : fs::recursive_directory_iterator(folder_)) {
    if (file.path().extension() == ".log" || file.path().filename() == "journal")
      std::fstream(file.path(), std::ios::in | std::ios::out).seekp(file.file_size() - 2) << "!";
  }
  EXPECT_THAT(Reopen().faults(), testing::Contains(testing::HasSubstr("check tag/a/m:prod")));
}

TEST_F(StoreTest, APurgeIsNotUndoneWithTheLog) {
  Put("a", {"a", {}, {"bad"}});
  Reopen();
  Usage removed;
  Purge(*store_, "bad", removed).Finish();
  store_.reset();
  for (const fs::directory_entry& file : fs::directory_iterator(folder_ / "db")) {
    if (file.path().extension() == ".log") fs::resize_file(file, 0);
  }
  EXPECT_FALSE(Reopen().Peek(DigestOf("a")));
}

TEST_F(StoreTest, ACollectionSparesWhatIsUsedWhileItRuns) {
  for (const char* name : {"a", "b", "c"}) Put(name);
  Put("m", {"a", {DigestOf("b")}});
  Collection collection(*store_);
  collection.Mark({}).Finish();
  Task sweep = collection.Sweep({{{"", UINT64_MAX}}});
  ASSERT_TRUE(sweep.Advance());
  store_->Find(DigestOf("m"));
  Put("n", {"a", {DigestOf("c")}});
  sweep.Finish();
  EXPECT_EQ(Names(), "bcmn");
}

TEST_F(StoreTest, NothingIsCollectedForDiskSpaceUnlessThatFreesEnough) {
  Put("a", {"a", {}, {"host"}});
  for (const char* name : {"b", "c"}) Put(name);
  EXPECT_EQ(Collect({.disk_bytes = 201}), Usage());
  Collect({.disk_bytes = 100});
  EXPECT_EQ(Names(), "ac");
}

TEST_F(StoreTest, CollectsTheLeastRecentlyUsed) {
  for (const char* name : {"a", "b", "c", "d"}) Put(name);
  Put("m", {"a", {DigestOf("b")}});
  store_->Find(DigestOf("a"));
  EXPECT_EQ(Collect({{{"", 100}}}), (Usage{1, 100}));
  EXPECT_EQ(Names(), "abdm");
  Collect({{{"", 100}}});
  EXPECT_EQ(Names(), "abm");
}

TEST_F(StoreTest, NeverCollectsWhatARootNeeds) {
  for (const char* name : {"a", "b", "c"}) Put(name);
  Put("r", {"a", {DigestOf("a")}});
  Put("t", {"a", {DigestOf("b")}});
  Collect({{{"", UINT64_MAX}}}, {DigestOf("r"), DigestOf("t")});
  EXPECT_EQ(Names(), "abrt");
}

TEST_F(StoreTest, AQuotaTouchesOnlyItsTeam) {
  Put("a", {"other"});
  for (const char* name : {"b", "c", "d"}) Put(name, {"greedy"});
  Collect({{{"greedy", 200}}});
  EXPECT_EQ(Names(), "ad");
}

TEST_F(StoreTest, PurgesWhatAWorkerSuppliedAndWhatWasMadeOfIt) {
  Put("a", {"a", {}, {"bad"}});
  Put("b", {"a", {}, {"good"}});
  Put("m", {"a", {DigestOf("a"), DigestOf("b")}, {"good"}});
  Put("n", {"a", {DigestOf("b")}, {"good"}});
  Usage removed;
  Purge(*store_, "bad", removed).Finish();
  EXPECT_EQ(removed.entries, 2);
  EXPECT_EQ(Names(), "bn");
}

}  // namespace
}  // namespace kiln::artifacts
