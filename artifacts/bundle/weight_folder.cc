#include "artifacts/bundle/weight_folder.h"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <cstring>
#include <ranges>

#include "artifacts/bundle/background_chunks.h"
#include "base/atomic_file.h"
#include "base/checksum.h"
#include "base/error.h"
#include "base/mapped_file.h"
#include "protocol/bundle/bundle_header.h"
#include "protocol/bundle/sections.h"

namespace kiln::artifacts {
namespace {

namespace fs = std::filesystem;

// The number in a name is the version of the file's format.
constexpr const char* kIndexName = "index-1";
constexpr const char* kFoldersName = "folders-1";

struct IndexRecord {
  Digest key;
  StoredWeight weight;
  uint64_t checksum = 0;

  uint64_t RightChecksum() const {
    return ChecksumOf(protocol::BytesOfRecord(*this).substr(0, offsetof(IndexRecord, checksum)));
  }
};
static_assert(sizeof(IndexRecord) == 88);

template <typename Entries>
std::string IndexRecordsOf(const Entries& entries) {
  std::string bytes;
  for (const auto& [key, weight] : entries) {
    IndexRecord record{key, weight};
    record.checksum = record.RightChecksum();
    bytes += protocol::BytesOfRecord(record);
  }
  return bytes;
}

// Another process may append to the file meanwhile, which leaves the earlier bytes as they are.
std::string ContentsOrNothing(const fs::path& path) try {
  return fs::exists(path) ? std::string(MappedFile(path).bytes()) : "";
} catch (const Error& error) {
  throw error.In(path.string());
}

// One call of write keeps the bytes together when several processes append.
void AppendTo(const fs::path& path, std::string_view bytes) {
  const kj::AutoCloseFd file(open(path.c_str(), O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC, 0666));
  if (file.get() < 0 || write(file.get(), bytes.data(), bytes.size()) != std::ssize(bytes))
    throw InvalidInput("cannot write ", path.string(), ": ", ErrnoText());
}

}  // namespace

WeightFolder::WeightFolder(const fs::path& path, Use use) {
  std::error_code error;
  if (use == Use::kAdding) fs::create_directories(path, error);
  if (!error) path_ = fs::canonical(path, error);
  Require(!error, "cannot use ", path.string(), " for shared weights: ", error.message());
  Require(use == Use::kAdding || fs::exists(path_ / "lock") || !List().empty(), path.string(),
          " is not a folder of shared weights");
  // NFS needs write access for an exclusive lock, and only for that.
  const int access = use == Use::kAdding ? O_RDONLY : O_RDWR;
  lock_ = kj::AutoCloseFd(open((path_ / "lock").c_str(), access | O_CREAT | O_CLOEXEC, 0666));
  if (lock_.get() < 0 ||
      flock(lock_.get(), use == Use::kAdding ? LOCK_SH : LOCK_EX | LOCK_NB) != 0) {
    if (errno == EWOULDBLOCK)
      throw Transient("a command is adding to ", path.string(), "; try again");
    throw InvalidInput("cannot lock ", path.string(), ": ", ErrnoText());
  }
  // After a record that was cut short, the next one may start at any byte.
  const std::string index = ContentsOrNothing(path_ / kIndexName);
  for (size_t at = 0; at + sizeof(IndexRecord) <= index.size();) {
    IndexRecord record;
    std::memcpy(&record, &index[at], sizeof(record));
    const bool is_whole = record.checksum == record.RightChecksum();
    if (is_whole) by_key_[record.key] = record.weight;
    at += is_whole ? sizeof(record) : 1;
  }
  const std::string folders = ContentsOrNothing(path_ / kFoldersName);
  for (const auto name : std::views::split(folders, '\0')) {
    if (!name.empty()) bundle_folders_.emplace(name.begin(), name.end());
  }
}

fs::path WeightFolder::PathOf(const Digest& digest) const {
  return path_ / protocol::WeightFileName(digest.view());
}

bool WeightFolder::Has(const StoredWeight& weight) {
  if (intact_.contains(weight.digest)) return true;
  if (const fs::path path = PathOf(weight.digest); fs::exists(path)) {
    RefusalOf([&] {
      const MappedFile file(path);
      if (file.bytes().size() == weight.bytes && ChecksumOf(file.bytes()) == weight.checksum)
        intact_.insert(weight.digest);
    });
  }
  return intact_.contains(weight.digest);
}

StoredWeight WeightFolder::Add(const std::function<void(const protocol::ChunkSink&)>& write,
                               bool durable) {
  AtomicFile file(PathOf({}));
  Hasher chunks;
  BackgroundChunks hasher(kWeightChunkBytes,
                          {[&](std::string_view chunk) { chunks.Add(DigestOf(chunk).view()); }});
  Checksum checksum;
  uint64_t size = 0;
  write([&](std::string_view bytes) {
    hasher.Add(bytes);
    checksum.Add(bytes);
    file.Append(bytes);
    size += bytes.size();
  });
  hasher.Finish();
  const StoredWeight weight{chunks.Finish(), checksum.value(), size};
  if (Has(weight)) return weight;
  file.Rename(PathOf(weight.digest).filename());
  durable ? file.CommitChecked([](const fs::path&) {}) : file.Commit();
  intact_.insert(weight.digest);
  return weight;
}

std::optional<StoredWeight> WeightFolder::Find(const Digest& digest) const {
  std::optional<StoredWeight> found;
  RefusalOf([&] {
    const MappedFile file(PathOf(digest));
    const std::string_view bytes = file.bytes();
    if (DigestOfWeight(bytes) == digest) found = {digest, ChecksumOf(bytes), bytes.size()};
  });
  return found;
}

std::optional<StoredWeight> WeightFolder::Recall(const Digest& key) {
  const auto found = by_key_.find(key);
  if (found == by_key_.end() || !Has(found->second)) return std::nullopt;
  return found->second;
}

void WeightFolder::Remember(const std::vector<std::pair<Digest, StoredWeight>>& weights) {
  if (weights.empty()) return;
  AppendTo(path_ / kIndexName, IndexRecordsOf(weights));
  for (const auto& [key, weight] : weights) by_key_[key] = weight;
}

std::string WeightFolder::LinkFrom(const fs::path& bundle) {
  const fs::path folder = fs::weakly_canonical(fs::absolute(bundle)).parent_path();
  const std::string back = folder.lexically_relative(path_);
  if (bundle_folders_.insert(back).second) AppendTo(path_ / kFoldersName, Cat('\0', back, '\0'));
  return path_.lexically_relative(folder);
}

std::vector<fs::path> WeightFolder::BundleFolders() const {
  std::vector<fs::path> folders;
  folders.reserve(bundle_folders_.size());
  for (const std::string& name : bundle_folders_)
    folders.push_back((path_ / name).lexically_normal());
  return folders;
}

std::map<Digest, uint64_t> WeightFolder::List() const {
  std::map<Digest, uint64_t> weights;
  for (const fs::directory_entry& entry : fs::directory_iterator(path_)) {
    const std::optional<Digest> digest = Digest::FromText(entry.path().stem().string());
    if (digest && entry.path() == PathOf(*digest)) weights[*digest] = entry.file_size();
  }
  return weights;
}

void WeightFolder::Remove(const std::map<Digest, uint64_t>& weights) {
  for (const auto& [digest, bytes] : weights) fs::remove(PathOf(digest));
  const std::map<Digest, uint64_t> left = List();
  std::erase_if(by_key_, [&](const auto& entry) { return !left.contains(entry.second.digest); });
  intact_.clear();
  WriteFile(path_ / kIndexName, IndexRecordsOf(by_key_));
}

}  // namespace kiln::artifacts
