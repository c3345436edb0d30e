#include "artifacts/store/database.h"

#include <rocksdb/convenience.h>
#include <rocksdb/db.h>
#include <rocksdb/filter_policy.h>
#include <rocksdb/perf_level.h>
#include <rocksdb/table.h>
#include <rocksdb/utilities/checkpoint.h>
#include <rocksdb/write_batch.h>

#include <algorithm>
#include <atomic>
#include <future>
#include <set>

#include "base/error.h"

namespace kiln::artifacts {
namespace {

namespace fs = std::filesystem;

constexpr int kTableFormat = 6;
constexpr double kFilterBitsPerKey = 10;
constexpr double kWriteBufferFilterShare = 0.02;
constexpr int kMaxOpenFiles = 512;
constexpr std::chrono::milliseconds kLongestWaitForReclaimed(500);
// A compaction needs as much free space as it reads, so tables and compactions are kept small.
constexpr uint64_t kTableBytes = uint64_t{8} << 20;
constexpr uint64_t kMaxCompactionBytes = uint64_t{64} << 20;

rocksdb::Options OptionsFor(const StoreOptions& ours, Database::Mode mode) {
  rocksdb::BlockBasedTableOptions table;
  table.format_version = kTableFormat;
  table.filter_policy.reset(rocksdb::NewBloomFilterPolicy(kFilterBitsPerKey));
  rocksdb::Options options;
  options.env = ours.environment;
  options.table_factory.reset(rocksdb::NewBlockBasedTableFactory(table));
  options.compression = rocksdb::kLZ4Compression;
  options.write_buffer_size = ours.write_buffer_bytes;
  options.target_file_size_base = kTableBytes;
  options.max_bytes_for_level_base = options.max_compaction_bytes = kMaxCompactionBytes;
  // By default, RocksDB drops the rest of a log after a damaged record, and says nothing.
  options.wal_recovery_mode = mode == Database::Mode::kNormal || mode == Database::Mode::kReadOnly
                                  ? rocksdb::WALRecoveryMode::kTolerateCorruptedTailRecords
                                  : rocksdb::WALRecoveryMode::kPointInTimeRecovery;
  options.paranoid_checks = mode != Database::Mode::kSalvage;
  // Half of all reads are for keys that are not there.
  options.memtable_whole_key_filtering = true;
  options.memtable_prefix_bloom_size_ratio = kWriteBufferFilterShare;
  options.allow_concurrent_memtable_write = false;
  options.allow_fallocate = false;
  options.max_bgerror_resume_count = 0;
  options.max_open_files = kMaxOpenFiles;
  // A store is opened by every command, so opening it must do little.
  options.max_file_opening_threads = 1;
  options.stats_dump_period_sec = 0;
  options.stats_persist_period_sec = 0;
  options.keep_log_file_num = 2;
  options.info_log_level = rocksdb::WARN_LEVEL;
  return options;
}

// A damaged file can name a file that does not exist, or a feature that does not.
bool IsDamage(const rocksdb::Status& status) {
  return status.IsCorruption() || status.IsPathNotFound() || status.IsNotFound() ||
         status.IsNotSupported() || status.IsInvalidArgument();
}

// Returns the names of the tables and the blob files that the database consists of.
std::set<std::string> LiveFilesOf(rocksdb::DB& db) {
  rocksdb::ColumnFamilyMetaData all;
  db.GetColumnFamilyMetaData(&all);
  std::set<std::string> names;
  for (const rocksdb::LevelMetaData& level : all.levels) {
    for (const rocksdb::SstFileMetaData& table : level.files) names.insert(table.relative_filename);
  }
  for (const rocksdb::BlobMetaData& blobs : all.blob_files)
    names.insert(fs::path(blobs.blob_file_name).filename());
  return names;
}

bool HoldsData(const std::string& file) {
  return file.ends_with(".sst") || file.ends_with(".log") || file.ends_with(".blob");
}

}  // namespace

struct Database::State {
  // RocksDB times every step of every call for the calling thread, unless told not to.
  static void CountNothing() { rocksdb::SetPerfLevel(rocksdb::PerfLevel::kDisable); }

  void Check(const rocksdb::Status& status) const {
    if (status.ok()) return;
    if (IsDamage(status)) throw Damaged(status.ToString());
    disk.Check(status);
  }

  bool IsShortOfSpace() const { return disk.Shortfall(0) > 0; }

  void Close() {
    stop_reclaiming = true;
    if (reclaimer.valid()) std::exchange(reclaimer, {}).wait();
    stop_reclaiming = false;
    db.reset();
  }

  // A compaction that ran out of space leaves its output behind, and RocksDB removes that only
  // after it has opened. The database must be closed. Returns whether any file was removed.
  bool RemoveDeadFiles() {
    std::unique_ptr<rocksdb::DB> reader;
    if (!rocksdb::DB::OpenForReadOnly(options, folder, &reader).ok()) return false;
    const std::set<std::string> live = LiveFilesOf(*reader);
    bool removed = false;
    for (const fs::directory_entry& file : fs::directory_iterator(folder)) {
      const fs::path extension = file.path().extension();
      if ((extension == ".sst" || extension == ".blob") && !live.contains(file.path().filename()))
        removed |= fs::remove(file);
    }
    return removed;
  }

  // Returns the database, and reopens it first if a write has failed. Reopening is the only
  // recovery that works for every kind of failed write.
  rocksdb::DB& Writable() {
    CountNothing();
    if (writable) return *db;
    Close();
    // A compaction or a flush that runs out of space would stop all writes again.
    options.disable_auto_compactions = options.avoid_flush_during_recovery = IsShortOfSpace();
    rocksdb::Status status = rocksdb::DB::Open(options, folder, &db);
    while (status.IsIOError() && IsShortOfSpace() && (RemoveDeadFiles() || disk.ReleaseReserve()))
      status = rocksdb::DB::Open(options, folder, &db);
    Check(status);
    writable = true;
    return *db;
  }

  rocksdb::DB& Readable() {
    CountNothing();
    if (!db) Check(rocksdb::DB::OpenForReadOnly(options, folder, &db));
    return *db;
  }

  const Disk& disk;
  fs::path folder;
  rocksdb::Options options;
  std::unique_ptr<rocksdb::DB> db;
  bool writable = false;
  std::atomic<bool> stop_reclaiming = false;
  std::shared_future<rocksdb::Status> reclaimer;
};

Database::Database(const Disk& disk, const fs::path& path, Mode mode)
    : state_(
          std::make_unique<State>(disk, disk.folder() / path, OptionsFor(disk.options(), mode))) {
  if (mode == Mode::kReadOnly || mode == Mode::kSalvage) {
    state_->Readable();
    return;
  }
  disk.MakePrivateFolder(path);
  // Making a new database over the files of one that has lost its list of them would delete them.
  state_->options.create_if_missing = std::ranges::none_of(disk.List(path), HoldsData);
  try {
    state_->Writable();
  } catch (const Damaged&) {
    throw;
  } catch (const Error&) {
    // On a full disk, what is there can still be served.
    if (!rocksdb::DB::OpenForReadOnly(state_->options, state_->folder, &state_->db).ok()) throw;
  }
}

Database::~Database() { state_->Close(); }

std::optional<std::string> Database::Read(std::string_view key) {
  std::string value;
  const rocksdb::Status status = state_->Readable().Get({}, key, &value);
  if (status.IsNotFound()) return std::nullopt;
  state_->Check(status);
  return value;
}

void Database::Scan(std::string_view prefix,
                    const std::function<bool(std::string_view, std::string_view)>& visit,
                    std::string_view from) {
  // Without a bound, the step past the last key would walk over all that was removed.
  std::string end(prefix);
  while (end.back() == '\xFF') end.pop_back();
  ++end.back();
  const rocksdb::Slice bound(end);
  rocksdb::ReadOptions options;
  options.iterate_upper_bound = &bound;
  const std::unique_ptr<rocksdb::Iterator> at(state_->Readable().NewIterator(options));
  at->Seek(std::max(prefix, from));
  while (at->Valid() && visit(at->key().ToStringView(), at->value().ToStringView())) at->Next();
  state_->Check(at->status());
}

void Database::Write(const Batch& batch, Durability durability) {
  constexpr size_t kBytesAroundAChange = 16;
  size_t bytes = kBytesAroundAChange;
  for (const auto& [key, value] : batch)
    bytes += key.size() + (value ? value->size() : 0) + kBytesAroundAChange;
  rocksdb::WriteBatch changes(bytes);
  for (const auto& [key, value] : batch)
    state_->Check(value ? changes.Put(key, *value) : changes.Delete(key));
  rocksdb::WriteOptions options;
  options.sync = durability == Durability::kSurvivesTheMachine;
  rocksdb::Status status = state_->Writable().Write(options, &changes);
  // The failure may be that of an earlier flush or compaction, which reopening clears.
  for (bool first = true;
       status.IsIOError() && (std::exchange(first, false) ||
                              (state_->IsShortOfSpace() && state_->disk.ReleaseReserve()));) {
    state_->writable = false;
    status = state_->Writable().Write(options, &changes);
  }
  state_->writable = status.ok();
  state_->Check(status);
}

void Database::AdaptToFreeSpace() {
  const bool pause = state_->IsShortOfSpace();
  if (!state_->writable || pause == state_->options.disable_auto_compactions) return;
  state_->options.disable_auto_compactions = pause;
  // The option takes effect even if RocksDB has no room to write it down.
  state_->db->SetOptions({{"disable_auto_compactions", pause ? "true" : "false"}})
      .PermitUncheckedError();
}

void Database::Reclaim() {
  rocksdb::DB* db = &state_->Writable();
  state_->reclaimer = std::async(
      std::launch::async,
      [state = state_.get(), db, earlier = std::move(state_->reclaimer)]() mutable {
        if (earlier.valid()) std::exchange(earlier, {}).wait();
        rocksdb::CompactRangeOptions options;
        options.canceled = &state->stop_reclaiming;
        options.bottommost_level_compaction = rocksdb::BottommostLevelCompaction::kForceOptimized;
        return db->CompactRange(options, nullptr, nullptr);
      });
}

bool Database::reclaiming() const {
  return state_->reclaimer.valid() &&
         state_->reclaimer.wait_for(std::chrono::seconds(0)) != std::future_status::ready;
}

std::function<void()> Database::WaiterForReclaimed() const {
  return [reclaimer = state_->reclaimer] {
    if (reclaimer.valid()) reclaimer.wait_for(kLongestWaitForReclaimed);
  };
}

void Database::AwaitReclaimed() {
  if (!state_->reclaimer.valid()) return;
  const rocksdb::Status status = std::exchange(state_->reclaimer, {}).get();
  if (status.ok()) return;
  state_->writable = false;
  state_->Check(status);
}

std::set<std::string> Database::LiveFiles() { return LiveFilesOf(state_->Readable()); }

uint64_t Database::DiskBytes() const {
  uint64_t bytes = 0;
  std::error_code gone;
  for (const fs::directory_entry& file : fs::directory_iterator(state_->folder, gone)) {
    const uintmax_t size = file.file_size(gone);
    if (!gone) bytes += size;
  }
  return bytes;
}

void Database::Snapshot(const fs::path& path) {
  rocksdb::Checkpoint* made = nullptr;
  state_->Check(rocksdb::Checkpoint::Create(&state_->Writable(), &made));
  // Copying the log does not hold the caller up for a flush.
  state_->Check(std::unique_ptr<rocksdb::Checkpoint>(made)->CreateCheckpoint(
      state_->disk.folder() / path, UINT64_MAX));
}

std::string Database::DamageOfTable(const fs::path& file) {
  const rocksdb::Status status =
      rocksdb::VerifySstFileChecksum(rocksdb::Options(), rocksdb::EnvOptions(), file);
  std::error_code unknown;
  return IsDamage(status) && fs::exists(file, unknown) ? status.ToString() : "";
}

}  // namespace kiln::artifacts
