#include "artifacts/store/store.h"

#include <gmock/gmock.h>

#include <fstream>
#include <random>
#include <thread>

#include "artifacts/store/collect.h"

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
    return *(store_ = std::make_unique<Store>(folder_, DatabaseOptions(), [this] { return now_; }));
  }

  // Advances the clock by an hour, and stores an entry of 100 bytes.
  void Put(const std::string& name, const Provenance& provenance = {"a"}) {
    now_ += std::chrono::hours(1);
    store_->Put(DigestOf(name), name + std::string(100 - name.size(), ' '), provenance);
  }

  std::string Names() {
    std::string names;
    store_->ForEachEntry([&](const Digest& key, const Entry&) {
      for (char name = 'a'; name <= 'z'; ++name) {
        if (key == DigestOf({&name, 1})) names += name;
      }
    });
    std::ranges::sort(names);
    return names;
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
  store_->database().Write({{"version", "99"}});
  EXPECT_THAT([&] { Reopen(); },
              testing::ThrowsMessage<Error>(testing::HasSubstr("format version 99")));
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
      store_->Put(key, bytes, {team});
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
    ASSERT_THAT(store_->Verify("").faults, IsEmpty());
  }
}

TEST_F(StoreTest, DropsAnEntryWhoseBytesAreWrong) {
  for (const char* name : {"read", "verified"}) {
    store_->Put(DigestOf(name), name, {"a"});
    store_->database().Write({{Cat("b", DigestOf(name).view()), "other bytes"}});
  }
  EXPECT_FALSE(store_->Get(DigestOf("read")));
  EXPECT_THAT(store_->Verify("").faults,
              ElementsAre(testing::HasSubstr(DigestOf("verified").Hex())));
  EXPECT_EQ(store_->TotalUsage(), Usage());
}

TEST_F(StoreTest, SurvivesAFlippedBitInALargeValue) {
  for (unsigned i = 0; i < 3; ++i) store_->Put(DigestOf(Cat(i)), Noise(300'000, i), {"a"});
  Reopen();
  store_.reset();
  for (const fs::directory_entry& file : fs::directory_iterator(folder_)) {
    if (file.path().extension() == ".blob")
      std::fstream(file.path(), std::ios::in | std::ios::out).seekp(450'000) << "damage";
  }
  EXPECT_THAT(Reopen().Verify("").faults, testing::SizeIs(1));
  for (unsigned i = 0; i < 3; ++i) {
    if (!store_->Find(DigestOf(Cat(i)))) store_->Put(DigestOf(Cat(i)), Noise(300'000, i), {"a"});
  }
  for (store_->database().Reclaim(true); store_->database().reclaiming();)
    std::this_thread::yield();
  Put("x");
  for (unsigned i = 0; i < 3; ++i) EXPECT_TRUE(store_->Get(DigestOf(Cat(i))) == Noise(300'000, i));
}

TEST_F(StoreTest, CompressesAndGivesSpaceBack) {
  store_->Put(DigestOf("zeros"), std::string(8'000'000, '\0'), {"a"});
  EXPECT_LT(Reopen().database().DiskBytes(), 1'000'000);
  for (unsigned i = 0; i < 8; ++i) store_->Put(DigestOf(Cat(i)), Noise(1'000'000, i), {"a"});
  EXPECT_GT(Reopen().database().DiskBytes(), 8'000'000);
  Collect(*store_, {{"", 0}}, {DigestOf("3")});
  for (store_->database().Reclaim(true); store_->database().reclaiming();)
    std::this_thread::yield();
  EXPECT_LT(Reopen().database().DiskBytes(), 2'000'000);
}

TEST_F(StoreTest, CollectsTheLeastRecentlyUsed) {
  for (const char* name : {"a", "b", "c", "d"}) Put(name);
  Put("m", {"a", {DigestOf("b")}});
  store_->Find(DigestOf("a"));
  EXPECT_EQ(Collect(*store_, {{"", 400}}, {}), (Usage{1, 100}));
  EXPECT_EQ(Names(), "abdm");
  Collect(*store_, {{"", 300}}, {});
  EXPECT_EQ(Names(), "abm");
}

TEST_F(StoreTest, NeverCollectsWhatARootNeeds) {
  for (const char* name : {"a", "b", "c"}) Put(name);
  Put("r", {"a", {DigestOf("a")}});
  Put("t", {"a", {DigestOf("b")}});
  Collect(*store_, {{"", 0}}, {DigestOf("r"), DigestOf("t")});
  EXPECT_EQ(Names(), "abrt");
}

TEST_F(StoreTest, AQuotaTouchesOnlyItsTeam) {
  Put("a", {"other"});
  for (const char* name : {"b", "c", "d"}) Put(name, {"greedy"});
  Collect(*store_, {{"greedy", 100}}, {});
  EXPECT_EQ(Names(), "ad");
}

TEST_F(StoreTest, PurgesWhatAWorkerSuppliedAndWhatWasMadeOfIt) {
  Put("a", {"a", {}, {"bad"}});
  Put("b", {"a", {}, {"good"}});
  Put("m", {"a", {DigestOf("a"), DigestOf("b")}, {"good"}});
  Put("n", {"a", {DigestOf("b")}, {"good"}});
  EXPECT_EQ(Purge(*store_, "bad").entries, 2);
  EXPECT_EQ(Names(), "bn");
}

}  // namespace
}  // namespace kiln::artifacts
