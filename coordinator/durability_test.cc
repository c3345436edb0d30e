// Nothing that the coordinator has acknowledged is lost without being named, whichever file is
// damaged, and whenever the disk fills.

#include <gmock/gmock.h>

#include <fstream>

#include "artifacts/store/failing_disk.h"
#include "coordinator/testing/rig.h"

namespace kiln::coordinator::rig {
namespace {

using testing::HasSubstr;

// A seeded series of changes to a farm, and what the farm has acknowledged of them.
class History {
 public:
  explicit History(unsigned seed) : random_(seed) {}

  // Makes one change. If that throws, the farm may have made it or not.
  void Change(Rig& rig) {
    const unsigned number = ++changes_;
    const std::string tag = Cat("m:v", random_() % 3);
    switch (random_() % 8) {
      case 0:
      case 1:
      case 2: {
        const std::string bundle = Noise(30'000, 0) + Noise(20'000, number);
        return ChangeTag(tag, bundle, [&] { rig.Publish(rig.local, tag, bundle); });
      }
      case 3:
        return ChangeTag(tag, std::nullopt, [&] { Remove(rig, tag); });
      case 4:
      case 5: {
        const std::string id = Cat("build", number, "x");
        const std::string model = {static_cast<char>('a' + random_() % 9), 'k'};
        rig.Submit(rig.local, id, {model});
        builds_[id] = model;
        rig.Work(static_cast<int>(random_() % 5));
        return;
      }
      case 6: {
        const Peer peer = rig.NewKey(Cat("key", number), Role::READER);
        const bool revokes = random_() % 2 == 0;
        if (revokes)
          rig.Ask(rig.local, AsAdmin([&](auto call) { call.setRevokeKey(Cat("key", number)); }));
        keys_.emplace_back(peer, revokes);
        return;
      }
      default:
        return rig.Collect();
    }
  }

  // Returns the tags and the builds that cannot be had any more. None may give a wrong result.
  std::vector<std::string> Lost(Rig& rig) const {
    std::vector<std::string> lost;
    const auto attempt = [&](const std::string& name, const std::function<void()>& get) {
      if (RefusalOf(get)) lost.push_back(name);
    };
    for (const auto& [tag, bundles] : tags_)
      attempt(tag, [&] { EXPECT_TRUE(bundles.contains(rig.Fetch(rig.local, tag))) << tag; });
    for (const auto& [peer, revoked] : keys_)
      EXPECT_EQ(!rig.RefusalOf(peer, [](auto call) { call.setPing(); }).empty(), revoked);
    for (const auto& [id, model] : builds_) attempt(id, [&] { CheckBuild(rig, id, model); });
    return lost;
  }

  // Sends all the bundles and the models again.
  void Repeat(Rig& rig) const {
    for (const auto& [tag, bundles] : tags_) {
      if (const auto& bundle = *bundles.begin()) rig.Publish(rig.local, tag, *bundle);
    }
    for (const auto& [id, model] : builds_) rig.Submit(rig.local, "again-" + id, {model});
  }

  // Drops every tag and build.
  static void Clear(Rig& rig) {
    for (const char* tag : {"m:v0", "m:v1", "m:v2"}) Remove(rig, tag);
    const Answer all = rig.Ask(rig.local, [](auto call) { call.setOverview(); });
    for (const auto build : all->getOverview().getBuilds())
      rig.Ask(rig.local, About(AsString(build.getId()), [](BuildCall call) { call.setForget(); }));
  }

 private:
  static void Remove(Rig& rig, const std::string& tag) {
    rig.Ask(rig.local, ToRegistry(tag, [](auto request) { request.setRemove(); }));
  }

  static void CheckBuild(Rig& rig, const std::string& id, const std::string& model) {
    const Digest digest = DigestOf(WeightsOf(model));
    const auto download = [&](BuildCall call) { call.setDownload(AsData(digest.view())); };
    EXPECT_EQ(AsView(rig.Ask(rig.local, About(id, download))->getChunk()), WeightsOf(model));
    rig.Results(rig.local, id);
    rig.Work();
    const std::string result = rig.Results(rig.local, id)[0];
    Require(result.find("has lost the model") == std::string::npos, result);
    EXPECT_EQ(result, Cat(static_cast<char>(std::toupper(model[0])), "K"));
  }

  void ChangeTag(const std::string& tag, const std::optional<std::string>& bundle,
                 const std::function<void()>& change) {
    tags_.try_emplace(tag, std::set<std::optional<std::string>>{std::nullopt});
    tags_[tag].insert(bundle);
    change();
    tags_[tag] = {bundle};
  }

  std::mt19937 random_;
  unsigned changes_ = 0;
  std::map<std::string, std::set<std::optional<std::string>>> tags_;  // What each may point at.
  std::map<std::string, std::string> builds_;
  std::vector<std::pair<Peer, bool>> keys_;  // With whether each is revoked.
};

void FlipBit(const fs::path& file, uint64_t bit) {
  std::fstream stream(file, std::ios::in | std::ios::out | std::ios::binary);
  const auto place = static_cast<std::streamoff>(bit / 8 % fs::file_size(file));
  const auto flipped = static_cast<char>(stream.seekg(place).get() ^ (1 << bit % 8));
  stream.seekp(place).put(flipped);
}

enum class Harm : uint8_t { kFlip, kTruncate, kRemove };

// Harms one file of a copy of the store, as it is while its coordinator runs.
void CheckAfterHarm(const Rig& original, const History& history, const fs::path& file, Harm harm,
                    uint64_t place, bool reads_first) {
  SCOPED_TRACE(Cat(file, ", harm ", static_cast<int>(harm), " at ", place));
  Rig rig({}, original.folder, [&](const fs::path& folder) {
    if (harm == Harm::kFlip) FlipBit(folder / file, place);
    if (harm == Harm::kTruncate)
      fs::resize_file(folder / file, place % fs::file_size(folder / file));
    if (harm == Harm::kRemove) fs::remove_all(folder / file);
  });
  if (reads_first && !history.Lost(rig).empty()) {
    rig.Tick(1s);
    EXPECT_THAT(rig.metrics().trouble, HasSubstr("damaged"));
  }
  const std::string faults = rig.Faults();
  const std::vector<std::string> lost = history.Lost(rig);
  EXPECT_TRUE(*file.begin() == "blobs" || lost.empty());
  // The database has bytes that nothing reads, such as its own notes and the padding of tables.
  EXPECT_TRUE(!faults.empty() || *file.begin() == "db" || harm != Harm::kFlip);
  for (const std::string& name : lost) EXPECT_THAT(faults, HasSubstr(name));
  EXPECT_EQ(rig.Faults(), "");
  rig.Tick(1s);
  EXPECT_EQ(rig.metrics().trouble, "");
  if (lost.empty()) return;
  history.Repeat(rig);
  for (const std::string& name : history.Lost(rig))
    EXPECT_TRUE(name.starts_with("build")) << "publishing again mends " << name;
}

TEST(Durability, DamageToAnyFileLosesNothingThatIsNotNamed) {
  for (unsigned seed = 1; seed <= 2; ++seed) {
    Rig original;
    History history(seed);
    for (int i = 0; i < 16; ++i) {
      history.Change(original);
      if (i == 7) original.Restart();  // So that there are both tables and a log.
    }
    original.Publish(original.local, "n:last", "bundle");
    fs::remove(original.folder / "reserve");
    std::mt19937_64 random(seed);
    for (const fs::directory_entry& entry : fs::recursive_directory_iterator(original.folder)) {
      const fs::path file = fs::relative(entry, original.folder);
      const bool is_part = entry.is_directory() && !file.has_parent_path();
      const bool is_one_of_many = *file.begin() == "blobs" || *file.begin() == "entries";
      if (is_part || (entry.is_regular_file() && !is_one_of_many))
        CheckAfterHarm(original, history, file, Harm::kRemove, 0, random() % 2 == 0);
      if (entry.is_directory() || entry.file_size() == 0) continue;
      for (int i = 0; i < (is_one_of_many ? 1 : 6); ++i) {
        CheckAfterHarm(original, history, file, random() % 4 == 0 ? Harm::kTruncate : Harm::kFlip,
                       random(), random() % 2 == 0);
      }
    }
  }
}

TEST(Durability, ADiskThatFillsAtAnyStepLosesNothingAndIsFreedByKilnsOwnCommands) {
  int64_t step = 0;
  for (bool filled = true; filled; ++step) {
    SCOPED_TRACE(Cat("the disk fills after ", step, " steps"));
    artifacts::FailingDisk disk;
    Rig rig(disk.options());
    rig.Publish(rig.local, "old:v1", Noise(600'000, 99));
    History history(3);
    disk.Fill(rig.folder, step);
    for (int i = 0; i < 8; ++i) {
      try {
        history.Change(rig);
      } catch (const Error& error) {
        ASSERT_EQ(error.kind(), ErrorKind::kTransient) << error.what();
      }
    }
    rig.Tick(1s);
    filled = disk.is_limited();
    if (step % 2 == 0) rig.Restart();
    rig.Ask(rig.local, ToRegistry("old:v1", [](auto request) { request.setRemove(); }));
    rig.Collect(UINT64_MAX);
    rig.Tick(3s);
    ASSERT_EQ(rig.metrics().trouble, "");
    ASSERT_THAT(history.Lost(rig), testing::IsEmpty());
    rig.Publish(rig.local, "new:v1", Noise(30'000, 98));
    ASSERT_EQ(rig.Faults(), "");
  }
  EXPECT_GT(step, 50);
}

TEST(Durability, ADiskThatIsFullOfKernelsIsFreedToo) {
  artifacts::FailingDisk disk;
  Rig rig(disk.options());
  rig.Publish(rig.local, "m:prod", "bundle");
  rig.Ask(rig.local, AsAdmin([](auto admin) {
            for (unsigned i = 0; auto entry : admin.initImport(1000)) {
              entry.setVersion(1);
              entry.setKey(AsData(DigestOf(Cat(i)).view()));
              entry.setBytes(AsData(Noise(5000, ++i)));
              entry.setSharing(schema::Sharing::CODE);
            }
          }));
  rig.Collect(UINT64_MAX);
  disk.Fill(rig.folder, 0);
  rig.Restart();
  rig.Collect(4'000'000);
  rig.Publish(rig.local, "m:next", Noise(100'000, 1));
  EXPECT_EQ(rig.Fetch(rig.local, "m:prod"), "bundle");
  EXPECT_EQ(rig.Faults(), "");
}

TEST(Durability, AFullDiskEvictsTheWeightsThatNothingNeeds) {
  artifacts::FailingDisk disk;
  Rig rig(disk.options());
  disk.Limit(rig.folder, 2'000'000);
  for (unsigned night = 0; night < 20; ++night) {
    rig.Publish(rig.local, "m:v0", Noise(300'000, night));
    ASSERT_EQ(rig.Fetch(rig.local, "m:v0"), Noise(300'000, night));
    History::Clear(rig);
  }
}

}  // namespace
}  // namespace kiln::coordinator::rig
