// Migrates a store of version 1, which kept all contents in its database, and the large ones in
// RocksDB's own blob files. Every step can be repeated, and the store is whole after each.

#include <fcntl.h>
#include <kj/io.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <set>

#include "artifacts/store/store.h"
#include "base/log.h"
#include "base/message.h"
#include "protocol/schema/keys.h"
#include "protocol/schema/store.capnp.h"

namespace kiln::artifacts {
namespace {

// The row of this name, followed by a blob file's, has the offset up to which that file is moved.
constexpr const char* kProgressRows = "moved/";

// RocksDB's db/blob/blob_log_format.h gives these. A record's header starts with the sizes of its
// key and its value, which follow it in that order.
constexpr uint64_t kBlobFileHeaderBytes = 30;
constexpr uint64_t kBlobFileFooterBytes = 32;
constexpr uint64_t kBlobRecordHeaderBytes = 32;
constexpr uint64_t kLongestRow = 1024;

// Returns the key of the record at `offset`, and moves past it. Returns nothing if it is malformed.
std::optional<std::string> NextKeyInBlobFile(int file, uint64_t end, uint64_t& offset) {
  std::array<uint64_t, 2> sizes{};
  if (pread(file, sizes.data(), sizeof(sizes), static_cast<off_t>(offset)) != sizeof(sizes) ||
      sizes[0] > kLongestRow || sizes[1] > end)
    return std::nullopt;
  std::string key(sizes[0], '\0');
  if (key.empty() || pread(file, key.data(), key.size(),
                           static_cast<off_t>(offset + kBlobRecordHeaderBytes)) != std::ssize(key))
    return std::nullopt;
  offset += kBlobRecordHeaderBytes + sizes[0] + sizes[1];
  return key;
}

// Returns the keys of the jobs and the lists of weights of all builds.
std::set<Digest> UploadsOfBuilds(Store& store) {
  std::set<Digest> keys;
  store.ForEachRecord("build/", [&](std::string_view, std::string_view record) {
    const Parsed<schema::BuildRecord> build(record);
    for (const auto model : build->getModels()) {
      if (model.getWeights().size() == 0) continue;
      keys.insert(Digest::FromBytes(AsView(model.getWeights())));
      keys.insert(protocol::UploadKey(AsString(build->getTeam()),
                                      Digest::FromBytes(AsView(model.getJob()))));
    }
  });
  return keys;
}

}  // namespace

void Store::Migrate() {
  LogInfo("migrating", {{"store", disk_.folder().string()}});
  for (const std::string& name : disk_.List("")) {
    // Its hard links would keep the old files' space from being freed.
    if (name.starts_with("snapshot-")) disk_.Remove(name);
  }
  // This write also makes the journal, if there is none yet.
  WriteRecords({{kIdRecord, ReadRecord(kIdRecord).value_or(kMigratedStorePrefix + RandomName())}});
  std::vector<std::string> files = disk_.List(kDatabaseFolder);
  std::erase_if(files, [](const std::string& name) { return !name.ends_with(".blob"); });
  std::ranges::sort(files);
  // A file that is not in use was left unfinished by a crash or a full disk.
  const std::set<std::string> live = database_->LiveFiles();
  for (const std::string& name : files) {
    if (!live.contains(name)) disk_.Remove(std::filesystem::path(kDatabaseFolder) / name);
  }
  for (const std::string& name : files) EmptyBlobFile(name);
  MoveUploads();
  // The database forgets the emptied files when it compacts the rows that were in them.
  database_->Reclaim();
  database_->AwaitReclaimed();
  for (const std::string& name : files) disk_.Remove(std::filesystem::path(kDatabaseFolder) / name);
  LogInfo("migrated", {{"store", disk_.folder().string()}});
}

// RocksDB would free a blob file only when all of it is unused, and keys are spread over all files.
// So the values are moved in the order of the file, whose space is given back as they go.
void Store::EmptyBlobFile(const std::string& name) {
  const kj::AutoCloseFd file(
      open((disk_.folder() / kDatabaseFolder / name).c_str(), O_RDWR | O_CLOEXEC));
  struct stat status{};
  if (file.get() < 0 && errno == ENOENT) return;
  if (file.get() < 0 || fstat(file.get(), &status) != 0)
    throw Transient("cannot open ", name, " in ", disk_.folder().string(), ": ", ErrnoText());
  const uint64_t end =
      std::max<uint64_t>(status.st_size, kBlobFileFooterBytes) - kBlobFileFooterBytes;
  const std::optional<std::string> progress = database_->Read(kProgressRows + name);
  uint64_t offset = progress ? std::stoull(*progress) : kBlobFileHeaderBytes;
  while (offset < end) {
    Batch batch;
    for (uint64_t moved = 0; offset < end && moved < disk_.options().write_buffer_bytes;) {
      const std::optional<std::string> row = NextKeyInBlobFile(file.get(), end, offset);
      if (!row) throw Damaged(Cat(name, " is malformed"));
      std::optional<std::string> value;
      try {
        value = database_->Read(*row);
      } catch (const Damaged& damage) {
        // Only a content can be dropped here. Any other row needs a repair of the whole database.
        if (!row->starts_with('b')) throw;
        NoteFault(Cat("a content was damaged, and is dropped (", damage.what(), ")"));
        batch.emplace_back(*row, std::nullopt);
      }
      if (!value) continue;
      moved += value->size();
      if (row->starts_with('b')) {
        const Digest digest = DigestOf(*value);
        blobs_.Put(digest, *value, Durability::kSurvivesTheMachine);
        blobs_.Unpin(digest);
        value.reset();
      }
      batch.emplace_back(*row, std::move(value));
    }
    batch.emplace_back(kProgressRows + name, std::to_string(offset));
    blobs_.Sync();
    database_->Write(batch, Durability::kSurvivesTheMachine);
    // A file with other links is part of someone's copy. Not every file system can punch holes.
    if (status.st_nlink == 1) {
      fallocate(file.get(), FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, kBlobFileHeaderBytes,
                static_cast<off_t>(std::min(offset, end) - kBlobFileHeaderBytes));
    }
  }
  if (status.st_nlink == 1 && ftruncate(file.get(), 0) != 0)
    throw Transient("cannot empty ", name, " in ", disk_.folder().string(), ": ", ErrnoText());
}

// Moves the small uploads out of the database too, and writes the copies of entries.
void Store::MoveUploads() {
  const std::set<Digest> of_builds = UploadsOfBuilds(*this);
  for (std::vector<KeyedEntry> slice = Slice({}); !slice.empty(); slice = Slice(slice.back().key)) {
    Batch batch;
    for (auto& [key, entry] : slice) {
      if (entry.may_be_blob() && !ContentInDatabase(entry) && !blobs_.SizeOf(entry.digest)) {
        DropDamaged(entry.digest);
        continue;
      }
      if (!entry.provenance.is_upload()) continue;
      if (const std::optional<std::string> bytes = ContentInDatabase(entry)) {
        blobs_.Put(entry.digest, *bytes, Durability::kSurvivesTheMachine);
        blobs_.Unpin(entry.digest);
        batch.emplace_back(ContentRow(entry.digest), std::nullopt);
      }
      if (!entry.has_copy && entry.provenance.references.empty() && !of_builds.contains(key))
        continue;
      entry.has_copy = true;
      copies().Write(key, entry);
      batch.emplace_back(EntryRow(key), EncodeEntry(entry));
    }
    blobs_.Sync();
    if (!batch.empty()) Write(batch);
  }
  database_->Write({}, Durability::kSurvivesTheMachine);
}

}  // namespace kiln::artifacts
