#include "artifacts/store.h"

#include <rocksdb/db.h>
#include <rocksdb/table.h>
#include <rocksdb/write_batch.h>

#include <ranges>

#include "protocol/error.h"
#include "protocol/jobs.capnp.h"
#include "protocol/message.h"

namespace kiln {
namespace {

constexpr std::string_view kVersionKey = "version";
constexpr int kRocksDbTableFormat = 6;

std::string EntryKey(const Digest& key) { return Cat("k", key.view()); }
std::string BlobKey(const Digest& digest) { return Cat("b", digest.view()); }

rocksdb::Options StoreOptions() {
  rocksdb::BlockBasedTableOptions table;
  table.format_version = kRocksDbTableFormat;
  rocksdb::Options options;
  options.table_factory.reset(rocksdb::NewBlockBasedTableFactory(table));
  options.create_if_missing = true;
  options.compression = rocksdb::kLZ4Compression;
  // A store is opened by every command, so opening it must do little.
  options.write_buffer_size = size_t{4} << 20;
  options.max_file_opening_threads = 1;
  options.stats_dump_period_sec = 0;
  options.stats_persist_period_sec = 0;
  options.keep_log_file_num = 2;
  options.info_log_level = rocksdb::WARN_LEVEL;
  return options;
}

}  // namespace

struct Store::State {
  void Check(const rocksdb::Status& status) const {
    if (!status.ok())
      throw Transient("the store ", folder.string(), " failed: ", status.ToString());
  }

  std::optional<std::string> Read(std::string_view key) const {
    std::string value;
    const rocksdb::Status status = db->Get({}, key, &value);
    if (status.IsNotFound() || status.IsCorruption()) return std::nullopt;
    Check(status);
    return value;
  }

  std::filesystem::path folder;
  std::unique_ptr<rocksdb::DB> db;
};

Store::Store(const std::filesystem::path& folder) : state_(std::make_unique<State>(folder)) {
  state_->Check(rocksdb::DB::Open(StoreOptions(), folder, &state_->db));
  const std::optional<std::string> version = state_->Read(kVersionKey);
  if (!version) {
    state_->Check(state_->db->Put({}, kVersionKey, std::to_string(kStoreVersion)));
  } else if (*version != std::to_string(kStoreVersion)) {
    throw Transient("the store ", folder.string(), " has format version ", *version,
                    ", and this Kiln reads version ", kStoreVersion);
  }
}

Store::~Store() = default;

std::optional<Artifact> Store::Get(const Digest& key) {
  const std::optional<std::string> record = state_->Read(EntryKey(key));
  if (!record) return std::nullopt;
  Artifact artifact;
  Digest digest;
  try {
    const Parsed<schema::StoreEntry> entry(*record);
    digest = Digest::FromBytes(AsView(entry->getDigest()));
    artifact.owner = AsString(entry->getOwner());
    for (const auto reference : entry->getReferences())
      artifact.references.push_back(Digest::FromBytes(AsView(reference)));
  } catch (const kj::Exception&) {
    return std::nullopt;
  } catch (const Error&) {
    return std::nullopt;
  }
  std::optional<std::string> bytes = state_->Read(BlobKey(digest));
  if (!bytes || DigestOf(*bytes) != digest) return std::nullopt;
  artifact.bytes = std::move(*bytes);
  return artifact;
}

void Store::Put(const Digest& key, const Artifact& artifact) {
  const Digest digest = DigestOf(artifact.bytes);
  Draft<schema::StoreEntry> entry;
  entry->setDigest(AsData(digest.view()));
  entry->setOwner(artifact.owner);
  Fill(entry->initReferences(artifact.references.size()),
       artifact.references | std::views::transform(&Digest::view) | std::views::transform(AsData));
  rocksdb::WriteBatch batch;
  state_->Check(batch.Put(BlobKey(digest), artifact.bytes));
  state_->Check(batch.Put(EntryKey(key), entry.Bytes()));
  // Not synced: what a power cut loses is compiled again.
  state_->Check(state_->db->Write({}, &batch));
}

}  // namespace kiln
