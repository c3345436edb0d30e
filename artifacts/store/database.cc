#include "artifacts/store/database.h"

#include <rocksdb/db.h>
#include <rocksdb/filter_policy.h>
#include <rocksdb/perf_level.h>
#include <rocksdb/table.h>
#include <rocksdb/utilities/backup_engine.h>
#include <rocksdb/utilities/checkpoint.h>
#include <rocksdb/write_batch.h>

#include <atomic>
#include <future>

#include "base/error.h"

namespace kiln::artifacts {
namespace {

namespace fs = std::filesystem;

constexpr int kTableFormat = 6;
constexpr uint64_t kSmallestBlobBytes = uint64_t{32} << 10;
constexpr double kFilterBitsPerKey = 10;
constexpr double kWriteBufferFilterShare = 0.02;
constexpr uint64_t kMaxUncheckedBytes = uint64_t{256} << 10;
constexpr uint64_t kBytesAroundAWrite = 1024;
constexpr int kMaxOpenFiles = 512;
constexpr uint32_t kBackupsKept = 2;

rocksdb::Options OptionsFor(const DatabaseOptions& ours) {
  rocksdb::BlockBasedTableOptions table;
  table.format_version = kTableFormat;
  table.filter_policy.reset(rocksdb::NewBloomFilterPolicy(kFilterBitsPerKey));
  rocksdb::Options options;
  if (ours.environment != nullptr) options.env = ours.environment;
  options.table_factory.reset(rocksdb::NewBlockBasedTableFactory(table));
  options.create_if_missing = true;
  // LZ4 passes quickly over data that it cannot compress, such as most weights.
  options.compression = options.blob_compression_type = rocksdb::kLZ4Compression;
  options.enable_blob_files = true;
  options.enable_blob_garbage_collection = true;
  options.min_blob_size = kSmallestBlobBytes;
  options.write_buffer_size = ours.write_buffer_bytes;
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

void Check(const rocksdb::Status& status, const fs::path& folder, std::string_view what = "store") {
  if (status.IsNoSpace())
    throw Transient("the disk of the ", what, " ", folder.string(), " is full");
  if (!status.ok())
    throw Transient("the ", what, " ", folder.string(), " failed: ", status.ToString());
}

}  // namespace

struct Database::State {
  // RocksDB times every step of every call for the calling thread, unless told not to.
  static void CountNothing() { rocksdb::SetPerfLevel(rocksdb::PerfLevel::kDisable); }
  void Check(const rocksdb::Status& status) const { artifacts::Check(status, folder); }

  void Close() {
    stop_reclaiming = true;
    if (reclaimer.valid()) reclaimer.get();
    stop_reclaiming = false;
    db.reset();
  }

  // Returns the database, and reopens it first if a write has failed. Reopening is the only
  // recovery that works for every kind of failed write.
  rocksdb::DB& Writable() {
    CountNothing();
    if (writable) return *db;
    Close();
    Check(rocksdb::DB::Open(options, folder, &db));
    writable = true;
    return *db;
  }

  rocksdb::DB& Readable() {
    CountNothing();
    if (!db) Check(rocksdb::DB::OpenForReadOnly(options, folder, &db));
    return *db;
  }

  fs::path folder;
  rocksdb::Options options;
  std::unique_ptr<rocksdb::DB> db;
  bool writable = false;
  uint64_t unchecked_bytes = kMaxUncheckedBytes;
  std::atomic<bool> stop_reclaiming = false;
  std::future<void> reclaimer;
};

Database::Database(const fs::path& folder, const DatabaseOptions& options)
    : state_(std::make_unique<State>(folder, OptionsFor(options))) {
  try {
    state_->Writable();
  } catch (const Error&) {
    // On a full disk, what is there can still be served.
    if (!rocksdb::DB::OpenForReadOnly(state_->options, folder, &state_->db).ok()) throw;
  }
}

Database::~Database() { state_->Close(); }

std::optional<std::string> Database::Read(std::string_view key) {
  std::string value;
  const rocksdb::Status status = state_->Readable().Get({}, key, &value);
  if (status.IsNotFound() || status.IsCorruption()) return std::nullopt;
  state_->Check(status);
  return value;
}

void Database::Scan(std::string_view prefix,
                    const std::function<bool(std::string_view, std::string_view)>& visit,
                    std::string_view from) {
  // Without a bound, the step past the last key would load a value, or walk over all that was
  // removed.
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
  const rocksdb::Status status = state_->Writable().Write(options, &changes);
  state_->writable = status.ok();
  state_->Check(status);
}

// The reserve is four write buffers, because two may be both in the log and on their way into
// tables.
void Database::RequireRoomFor(uint64_t bytes) {
  const uint64_t reserve = 4 * state_->options.write_buffer_size;
  // Free space is not checked for every small write. The reserve covers those in between.
  state_->unchecked_bytes += bytes + kBytesAroundAWrite;
  if (state_->unchecked_bytes < kMaxUncheckedBytes) return;
  std::error_code unknown;
  if (fs::space(state_->folder, unknown).available >= bytes + reserve) {
    state_->unchecked_bytes = 0;
    return;
  }
  throw Transient("the disk of the store ", state_->folder.string(), " is full: it must keep ",
                  reserve >> 20, " MiB free; make room, or run kiln store gc");
}

uint64_t Database::DiskBytes() {
  uint64_t bytes = 0;
  std::error_code gone;
  for (const fs::directory_entry& file : fs::directory_iterator(state_->folder, gone)) {
    const uintmax_t size = file.file_size(gone);
    if (!gone) bytes += size;
  }
  return bytes;
}

void Database::Reclaim(bool thoroughly) {
  if (reclaiming() && !thoroughly) return;
  rocksdb::DB* db = &state_->Writable();
  // A failure leaves the space taken, and the next write reports it.
  state_->reclaimer = std::async(
      std::launch::async,
      [state = state_.get(), db, thoroughly, earlier = std::move(state_->reclaimer)]() mutable {
        if (earlier.valid()) earlier.get();
        rocksdb::CompactRangeOptions options;
        options.canceled = &state->stop_reclaiming;
        db->CompactRange(options, nullptr, nullptr).PermitUncheckedError();
        if (!thoroughly) return;
        // Blobs are rewritten in a second pass. A pass skips files made after it starts, and the
        // first pass flushes, which may trigger a compaction that recreates them all.
        options.bottommost_level_compaction = rocksdb::BottommostLevelCompaction::kForceOptimized;
        options.blob_garbage_collection_policy = rocksdb::BlobGarbageCollectionPolicy::kForce;
        options.blob_garbage_collection_age_cutoff = 1;
        db->CompactRange(options, nullptr, nullptr).PermitUncheckedError();
      });
}

bool Database::reclaiming() const {
  return state_->reclaimer.valid() &&
         state_->reclaimer.wait_for(std::chrono::seconds(0)) != std::future_status::ready;
}

void Database::Snapshot(const fs::path& folder) {
  rocksdb::Checkpoint* made = nullptr;
  state_->Check(rocksdb::Checkpoint::Create(&state_->Writable(), &made));
  state_->Check(std::unique_ptr<rocksdb::Checkpoint>(made)->CreateCheckpoint(folder));
}

void Database::BackUp(const fs::path& backups) {
  rocksdb::BackupEngine* opened = nullptr;
  artifacts::Check(rocksdb::BackupEngine::Open(rocksdb::BackupEngineOptions(backups),
                                               state_->options.env, &opened),
                   backups, "backup");
  const std::unique_ptr<rocksdb::BackupEngine> engine(opened);
  artifacts::Check(engine->CreateNewBackup(&state_->Writable(), true), backups, "backup");
  artifacts::Check(engine->PurgeOldBackups(kBackupsKept), backups, "backup");
}

void Database::Restore(const fs::path& backups, const fs::path& folder) {
  rocksdb::BackupEngineReadOnly* opened = nullptr;
  artifacts::Check(rocksdb::BackupEngineReadOnly::Open(rocksdb::BackupEngineOptions(backups),
                                                       rocksdb::Env::Default(), &opened),
                   backups, "backup");
  artifacts::Check(
      std::unique_ptr<rocksdb::BackupEngineReadOnly>(opened)->RestoreDBFromLatestBackup(folder,
                                                                                        folder),
      backups, "backup");
}

}  // namespace kiln::artifacts
