// Migrates stores that are written here as version 1 wrote them. tests/compatibility has one that
// release 0.1.0 itself wrote.

#include <gmock/gmock.h>
#include <rocksdb/db.h>

#include <fstream>
#include <random>

#include "artifacts/store/failing_disk.h"
#include "artifacts/store/verify.h"
#include "base/message.h"
#include "protocol/schema/keys.h"
#include "protocol/schema/store.capnp.h"

namespace kiln::artifacts {
namespace {

namespace fs = std::filesystem;

class Migration : public testing::Test {
 protected:
  static std::string Random(size_t size, unsigned seed) {
    std::string bytes(size, '\0');
    std::ranges::generate(bytes, std::mt19937(seed));
    return bytes;
  }

  // Writes `chunks` uploads, a list of them, two kernels and two records.
  void WriteFirstVersion(unsigned chunks) {
    rocksdb::Options options;
    options.create_if_missing = options.enable_blob_files = true;
    options.allow_fallocate = false;
    options.min_blob_size = 32 << 10;
    options.blob_compression_type = rocksdb::kLZ4Compression;
    fs::create_directories(original_);
    std::unique_ptr<rocksdb::DB> db;
    ASSERT_TRUE(rocksdb::DB::Open(options, original_ / "db", &db).ok());
    const auto write = [&](const std::string& row, const std::string& value) {
      ASSERT_TRUE(db->Put({}, row, value).ok());
    };
    Draft<schema::StoreUsage> usage;
    const auto put = [&](const std::string& bytes, const Provenance& provenance) {
      const Digest digest = DigestOf(bytes);
      const Digest key = protocol::UploadKey("a", digest);
      write(ContentRow(digest), bytes);
      write(HolderRow(digest, key), "");
      write(EntryRow(key), EncodeEntry({digest, bytes.size(), {}, provenance}));
      usage->setEntries(usage->getEntries() + 1);
      usage->setBytes(usage->getBytes() + bytes.size());
      contents_[key] = bytes;
      return key;
    };
    std::vector<Digest> keys;
    for (unsigned i = 0; i < chunks; ++i)
      keys.push_back(put(Random(i % 4 == 0 ? 100 : 50'000, i), {"a"}));
    put("the list", {"a", keys});
    for (const size_t size : {100, 40'000}) put(std::string(size, 'k'), {"a", {}, {"host"}});
    write("ua", usage.Bytes());
    write("rtag/a/small", "small");
    write("rtag/a/large", Random(40'000, 0));
    write("version", "1");
    ASSERT_TRUE(db->Flush({}).ok());
  }

  void Copy() {
    fs::remove_all(folder_);
    fs::copy(original_, folder_, fs::copy_options::recursive);
  }

  void ExpectWhole(Store& store) {
    for (const auto& [key, bytes] : contents_) ASSERT_TRUE(store.Get(key) == bytes);
    EXPECT_EQ(store.ReadRecord("tag/a/small"), "small");
    EXPECT_TRUE(store.ReadRecord("tag/a/large") == Random(40'000, 0));
    EXPECT_THAT(store.faults(), testing::IsEmpty());
  }

  void ExpectMigrated(const StoreOptions& options = {}) {
    Store store(folder_, options);
    ASSERT_FALSE(store.migrating());
    uint64_t entries = 0;
    Verify(store, entries).Finish();
    ExpectWhole(store);
    for (const std::string& name : store.disk().List("db")) EXPECT_FALSE(name.ends_with(".blob"));
  }

  fs::path original_ = fs::path(testing::TempDir()) / RandomName();
  fs::path folder_ = original_.string() + "-copy";
  std::map<Digest, std::string> contents_;
};

TEST_F(Migration, NeedsLittleMoreSpaceThanTheStoreHas) {
  WriteFirstVersion(200);
  Copy();
  FailingDisk disk;
  disk.Limit(folder_, FailingDisk::SpaceOf(folder_) * 11 / 10);
  ExpectMigrated(disk.options());
  EXPECT_FALSE(disk.has_failed());
}

TEST_F(Migration, FreesADiskThatAFailedCompactionHasFilled) {
  WriteFirstVersion(40);
  Copy();
  for (const fs::directory_entry& file : fs::directory_iterator(original_ / "db")) {
    if (file.path().extension() == ".blob") fs::copy(file, folder_ / "db/000099.blob");
  }
  fs::resize_file(folder_ / "db/000099.blob", 1'000'000);
  FailingDisk disk;
  disk.Limit(folder_, FailingDisk::SpaceOf(folder_));
  ExpectMigrated(disk.options());
}

TEST_F(Migration, ServesAndResumesAfterAnyWriteFails) {
  WriteFirstVersion(6);
  int64_t write = 0;
  for (bool failed = true; failed; ++write) {
    SCOPED_TRACE(Cat("writes fail after ", write));
    Copy();
    FailingDisk disk;
    disk.Fail(write, INT32_MAX);
    {
      Store store(folder_, disk.options());
      ExpectWhole(store);
    }
    failed = disk.has_failed();
    ExpectMigrated();
  }
  EXPECT_GT(write, 30);
}

TEST_F(Migration, AfterwardsTheUploadsOutliveTheDatabase) {
  WriteFirstVersion(6);
  Copy();
  ExpectMigrated();
  fs::remove_all(folder_ / "db");
  Store store(folder_);
  store.TakeFaults();
  std::erase_if(contents_, [](const auto& each) { return each.second.starts_with("kkk"); });
  ExpectWhole(store);
}

TEST_F(Migration, DamageCostsOnlyTheChunkThatHasIt) {
  WriteFirstVersion(20);
  Copy();
  for (const fs::directory_entry& file : fs::directory_iterator(folder_ / "db")) {
    if (file.path().extension() == ".blob")
      std::fstream(file.path(), std::ios::in | std::ios::out).seekp(325'000) << "damage";
  }
  Store store(folder_);
  EXPECT_THAT(store.TakeFaults(), testing::Not(testing::IsEmpty()));
  EXPECT_EQ(std::erase_if(contents_, [&](const auto& each) { return !store.Peek(each.first); }), 1);
  ExpectWhole(store);
}

TEST_F(Migration, LeavesAloneAStoreThatItCannotRead) {
  WriteFirstVersion(6);
  Copy();
  fs::remove(folder_ / "db/CURRENT");
  EXPECT_THAT([&] { Store store(folder_); },
              testing::ThrowsMessage<Error>(testing::HasSubstr("left as it is")));
  fs::copy(original_ / "db/CURRENT", folder_ / "db");
  ExpectMigrated();
}

}  // namespace
}  // namespace kiln::artifacts
