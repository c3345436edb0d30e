#pragma once

// What the store records about each key, and the database's rows that hold it.

#include <chrono>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/digest.h"
#include "protocol/schema/wire.h"

namespace kiln::artifacts {

// Who owns an entry, where it came from, and whether it may be shared.
struct Provenance {
  std::string owner;                   // The team whose quota it counts against.
  std::vector<Digest> references;      // The keys of the entries that it needs or was made from.
  std::vector<std::string> suppliers;  // The access keys of the workers that made it.
  schema::Sharing sharing = schema::Sharing::NONE;
  WallTime cost{};  // The time that workers took to make it.

  // An upload is what no worker made and no cache has, so the farm could not make it again.
  bool is_upload() const { return suppliers.empty() && sharing == schema::Sharing::NONE; }
};

// Tells apart the objects that one key has had in the bucket. No id is ever used twice, so deleting
// an object that the store has given up is harmless however late it happens.
struct ObjectId {
  uint64_t epoch = 0;  // That of the leader who chose it. It is 0 for no object.
  uint64_t serial = 0;

  explicit operator bool() const { return epoch != 0; }
  friend bool operator==(const ObjectId&, const ObjectId&) = default;
};

// Each entry has an object of its own, so a link to it tells nothing of what other teams store.
struct ObjectName {
  Digest key;
  ObjectId id;
};

// What the store records about a key, apart from its bytes.
struct Entry {
  Digest digest;
  uint64_t size = 0;
  std::chrono::seconds used{};  // The time of its last use, since 1970.
  Provenance provenance;
  bool has_copy = false;        // Whether the entry is also in a file of its own; see EntryCopies.
  ObjectId object;              // Set if the bucket has the content.
  bool only_in_bucket = false;  // Whether it is a chunk that no coordinator keeps on its disk.

  // Returns false if the content is sure to be in the database, rather than in the blob store.
  bool may_be_blob() const;
  // Returns whether new content goes to the blob store.
  bool belongs_in_blob() const;
};

struct KeyedEntry {
  Digest key;
  Entry entry;
};

// A number of entries and their total size. Entries with equal bytes share them on disk, but each
// counts in full here.
struct Usage {
  uint64_t entries = 0;
  uint64_t bytes = 0;
  friend bool operator==(const Usage&, const Usage&) = default;
};

std::string EncodeEntry(const Entry& entry);
// Returns nothing if the bytes are malformed.
std::optional<Entry> DecodeEntry(std::string_view bytes);

inline constexpr const char* kEntryRows = "k";
inline std::string EntryRow(const Digest& key) {
  return std::string(kEntryRows).append(key.view());
}
inline std::string ContentRow(const Digest& digest) {
  return std::string("b").append(digest.view());
}
// A holder row records that `key` refers to the content with this digest. It sorts next to that
// content, so that writing both costs one search.
inline std::string HolderRow(const Digest& digest, const Digest& key) {
  return ContentRow(digest).append(key.view());
}

}  // namespace kiln::artifacts
