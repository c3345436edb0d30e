#include "artifacts/store/blob_store.h"

#include <fcntl.h>
#include <kj/io.h>
#include <sys/file.h>
#include <sys/stat.h>

#include <format>
#include <set>

namespace kiln::artifacts {
namespace {

namespace fs = std::filesystem;

constexpr const char* kBlobFolder = "blobs";
constexpr const char* kUnsyncedFolder = "blobs/new";
constexpr std::chrono::hours kTrustedFor(1);
constexpr size_t kMaxTrustedPerShard = 512;

fs::path UnsyncedPathOf(const Digest& digest) { return fs::path(kUnsyncedFolder) / digest.Hex(); }
fs::path ShardFolder(size_t shard) { return std::format("{}/{:02x}", kBlobFolder, shard); }

}  // namespace

BlobStore::BlobStore(const Disk& disk) : disk_(disk) {}

fs::path BlobStore::PathOf(const Digest& digest) {
  return ShardFolder(digest.bytes[0]) / digest.Hex();
}

std::optional<std::string> BlobStore::ReadFrom(const Disk& disk, const Digest& digest) {
  for (const auto path_of : {UnsyncedPathOf, PathOf}) {
    std::optional<std::string> bytes = disk.Read(path_of(digest));
    if (bytes && DigestOf(*bytes) == digest) return bytes;
  }
  return std::nullopt;
}

// A blob only ever moves from the first of these places to the second, so no lock is needed.
std::optional<BlobStore::File> BlobStore::Locate(const Digest& digest) const {
  for (const auto path_of : {UnsyncedPathOf, PathOf}) {
    fs::path path = path_of(digest);
    struct stat status{};
    if (stat((disk_.folder() / path).c_str(), &status) == 0) {
      return File{std::move(path), static_cast<uint64_t>(status.st_size),
                  status.st_mtim.tv_sec * std::nano::den + status.st_mtim.tv_nsec};
    }
    if (errno != ENOENT && errno != EIO)
      throw Transient("cannot read ", (disk_.folder() / path).string(), ": ", ErrnoText());
  }
  return std::nullopt;
}

bool BlobStore::Trusts(const Digest& digest, const File& file) {
  const auto& checked = ShardOf(digest).checked;
  const auto found = checked.find(digest);
  return found != checked.end() && found->second.changed == file.changed &&
         std::chrono::steady_clock::now() - found->second.when < kTrustedFor;
}

void BlobStore::Trust(const Digest& digest, const File& file) {
  auto& checked = ShardOf(digest).checked;
  if (checked.size() >= kMaxTrustedPerShard) checked.erase(checked.begin());
  checked[digest] = {file.changed, std::chrono::steady_clock::now()};
}

void BlobStore::Remove(const Digest& digest, const File& file) {
  disk_.Remove(file.path);
  Shard& shard = ShardOf(digest);
  shard.checked.erase(digest);
  shard.bytes -= std::min(shard.bytes.load(), file.size);
}

void BlobStore::Write(const Digest& digest, std::string_view bytes, Durability durability) {
  const bool lasting = durability == Durability::kSurvivesTheMachine;
  if (const std::optional<File> old = Locate(digest)) {
    if (disk_.Read(old->path) == bytes) {
      if (lasting) SyncLater(old->path);
      return Trust(digest, *old);
    }
    Remove(digest, *old);
  }
  disk_.Write(UnsyncedPathOf(digest), bytes);
  ShardOf(digest).bytes += bytes.size();
  if (!lasting) disk_.Rename(UnsyncedPathOf(digest), PathOf(digest));
  if (const std::optional<File> file = Locate(digest)) Trust(digest, *file);
  const std::scoped_lock lock(mutex_);
  if (lasting) unsynced_.push_back(digest);
}

void BlobStore::Put(const Digest& digest, std::string_view bytes, Durability durability) {
  {
    const std::scoped_lock lock(mutex_);
    ++pins_[digest];
    discarded_.erase(digest);
  }
  try {
    const std::scoped_lock lock(ShardOf(digest).mutex);
    Write(digest, bytes, durability);
  } catch (...) {
    Unpin(digest);
    throw;
  }
}

void BlobStore::Unpin(const Digest& digest) {
  const std::scoped_lock lock(mutex_);
  if (--pins_.at(digest) == 0) pins_.erase(digest);
}

std::optional<std::string> BlobStore::Get(const Digest& digest, bool trust) {
  const std::scoped_lock lock(ShardOf(digest).mutex);
  const std::optional<File> file = Locate(digest);
  if (!file) return std::nullopt;
  std::optional<std::string> bytes = disk_.Read(file->path);
  if (bytes && trust && Trusts(digest, *file)) return bytes;
  if (!bytes || DigestOf(*bytes) != digest) {
    Remove(digest, *file);
    return std::nullopt;
  }
  Trust(digest, *file);
  return bytes;
}

bool BlobStore::IsIntact(const Digest& digest) {
  {
    const std::scoped_lock lock(ShardOf(digest).mutex);
    if (const std::optional<File> file = Locate(digest); file && Trusts(digest, *file)) return true;
  }
  return Get(digest).has_value();
}

std::optional<uint64_t> BlobStore::SizeOf(const Digest& digest) const {
  const std::optional<File> file = Locate(digest);
  return file ? std::optional(file->size) : std::nullopt;
}

void BlobStore::SyncLater(fs::path path) {
  const std::scoped_lock lock(mutex_);
  other_unsynced_.push_back(std::move(path));
}

bool BlobStore::has_unsynced() const {
  const std::scoped_lock lock(mutex_);
  return !unsynced_.empty() || !other_unsynced_.empty();
}

// The lists are shortened only on success, so that the next call tries again.
void BlobStore::Sync() {
  const std::scoped_lock one_at_a_time(sync_mutex_);
  std::unique_lock lock(mutex_);
  const std::vector<Digest> blobs = unsynced_;
  std::vector<fs::path> paths = other_unsynced_;
  const auto others = std::ssize(paths);
  lock.unlock();
  for (const Digest& digest : blobs) paths.push_back(UnsyncedPathOf(digest));
  std::set<fs::path> folders;
  for (const fs::path& path : paths) folders.insert(path.parent_path());
  paths.insert(paths.begin(), folders.begin(), folders.end());
  disk_.Sync(paths);
  for (const Digest& digest : blobs) {
    const std::scoped_lock moving(ShardOf(digest).mutex);
    if (disk_.Has(UnsyncedPathOf(digest))) disk_.Rename(UnsyncedPathOf(digest), PathOf(digest));
  }
  lock.lock();
  unsynced_.erase(unsynced_.begin(), unsynced_.begin() + std::ssize(blobs));
  other_unsynced_.erase(other_unsynced_.begin(), other_unsynced_.begin() + others);
}

std::vector<Digest> BlobStore::Recover() {
  disk_.MakePrivateFolder(kBlobFolder);
  disk_.MakePrivateFolder(kUnsyncedFolder);
  std::vector<Digest> torn;
  for (const std::string& name : disk_.List(kUnsyncedFolder)) {
    const std::optional<Digest> digest = Digest::FromText(name);
    if (!digest) continue;
    const bool whole = Get(*digest).has_value();
    const std::scoped_lock lock(mutex_);
    (whole ? unsynced_ : torn).push_back(*digest);
  }
  return torn;
}

bool BlobStore::HasFolder() const { return disk_.Has(kUnsyncedFolder); }

void BlobStore::Discard(const Digest& digest) {
  const std::scoped_lock lock(mutex_);
  if (!pins_.contains(digest)) discarded_.insert(digest);
}

bool BlobStore::has_discarded() const {
  const std::scoped_lock lock(mutex_);
  return !discarded_.empty();
}

bool BlobStore::RemoveDiscarded() {
  std::unique_lock lock(mutex_);
  // A blob that is discarded later may be in a backup that begins after the lock has been tested.
  const std::vector<Digest> digests(discarded_.begin(), discarded_.end());
  lock.unlock();
  if (digests.empty()) return true;
  if (const kj::AutoCloseFd backup(
          open((disk_.folder() / kBackupLock).c_str(), O_RDONLY | O_CLOEXEC));
      backup.get() >= 0 && flock(backup.get(), LOCK_SH | LOCK_NB) != 0)
    return false;
  for (const Digest& digest : digests) {
    const std::scoped_lock removing(ShardOf(digest).mutex);
    lock.lock();
    const bool still_discarded = discarded_.erase(digest) > 0;
    lock.unlock();
    if (!still_discarded) continue;
    if (const std::optional<File> file = Locate(digest)) Remove(digest, *file);
  }
  return true;
}

std::vector<size_t> BlobStore::ShardsInUse() const {
  std::set<std::string> prefixes;
  for (const char* folder : {kUnsyncedFolder, kBlobFolder}) {
    for (const std::string& name : disk_.List(folder)) prefixes.insert(name.substr(0, 2));
  }
  std::vector<size_t> shards;
  for (size_t shard = 0; shard < kShards; ++shard) {
    if (shards_[shard].bytes > 0 || prefixes.contains(std::format("{:02x}", shard)))
      shards.push_back(shard);
  }
  return shards;
}

std::vector<Digest> BlobStore::List(size_t shard) {
  const uint64_t before = shards_.at(shard).bytes;
  std::set<Digest> digests;
  for (const fs::path& folder : {fs::path(kUnsyncedFolder), ShardFolder(shard)}) {
    for (const std::string& name : disk_.List(folder)) {
      const std::optional<Digest> digest = Digest::FromText(name);
      if (digest && digest->bytes[0] == shard) digests.insert(*digest);
    }
  }
  uint64_t bytes = 0;
  for (const Digest& digest : digests) bytes += SizeOf(digest).value_or(0);
  // The count is left as it is if the shard has changed meanwhile.
  uint64_t expected = before;
  shards_[shard].bytes.compare_exchange_strong(expected, bytes);
  return {digests.begin(), digests.end()};
}

uint64_t BlobStore::DiskBytes() const {
  uint64_t bytes = 0;
  for (const Shard& shard : shards_) bytes += shard.bytes;
  return bytes;
}

std::string BlobStore::SavedCounts() const {
  std::string saved;
  for (const Shard& shard : shards_) {
    const uint64_t bytes = shard.bytes;
    saved.append(reinterpret_cast<const char*>(&bytes), sizeof(bytes));
  }
  return saved;
}

void BlobStore::LoadCounts(std::string_view saved) {
  if (saved.size() != kShards * sizeof(uint64_t)) return;
  for (size_t i = 0; i < kShards; ++i) {
    uint64_t bytes = 0;
    saved.copy(reinterpret_cast<char*>(&bytes), sizeof(bytes), i * sizeof(bytes));
    shards_[i].bytes = bytes;
  }
}

}  // namespace kiln::artifacts
