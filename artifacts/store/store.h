#pragma once

#include <filesystem>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "artifacts/store/database.h"
#include "base/digest.h"
#include "protocol/schema/wire.h"

namespace kiln::artifacts {

inline constexpr int kStoreVersion = 1;

// Who owns an entry, where it came from, and whether it may be shared.
struct Provenance {
  std::string owner;                   // The team whose quota it counts against.
  std::vector<Digest> references;      // The keys of the entries that it needs or was made from.
  std::vector<std::string> suppliers;  // The access keys of the workers that made it.
  schema::Sharing sharing = schema::Sharing::NONE;
  WallTime cost{};  // The time that workers took to make it.
};

// What the store records about a key, apart from its bytes.
struct Entry {
  Digest digest;
  uint64_t size = 0;
  std::chrono::seconds used{};  // The time of its last use, since 1970.
  Provenance provenance;
};

// A number of entries and their total size. Entries with equal bytes share them on disk, but each
// counts in full here.
struct Usage {
  uint64_t entries = 0;
  uint64_t bytes = 0;
  friend bool operator==(const Usage&, const Usage&) = default;
};

// What Store::Verify found in one slice.
struct Verified {
  uint64_t entries = 0;
  std::vector<std::string> faults;
  std::string next;  // Where the next slice starts. Empty after the last.
};

// The content-addressed store. It maps keys to digests and digests to bytes, and also holds named
// records. docs/formats.md has the layout. Each change is atomic. Only one process may have a store
// open, and only one thread may use it. Every failure is a transient error that names the folder.
class Store {
 public:
  // Creates the store if there is none.
  explicit Store(const std::filesystem::path& folder, const DatabaseOptions& options = {},
                 std::function<WallTime()> clock = WallClock);

  // Returns the key's entry without reading its bytes, or nothing if there is none. This counts as
  // a use of the entry.
  std::optional<Entry> Find(const Digest& key);
  // Returns the key's bytes, or nothing if there is no entry. This counts as a use too. If the
  // bytes no longer match their digest, it removes the entry and returns nothing.
  std::optional<std::string> Get(const Digest& key);
  // Adds an entry, or replaces the one that the key has.
  void Put(const Digest& key, std::string_view bytes, const Provenance& provenance);
  void Erase(const Digest& key);
  // Visits every entry. `visit` must not change the store.
  void ForEachEntry(const std::function<void(const Digest& key, const Entry&)>& visit);

  // Like ForEachEntry, but starts at the key `from`, and stops when `visit` returns false. Keys are
  // visited in order.
  void ScanEntries(const Digest& from,
                   const std::function<bool(const Digest&, const Entry&)>& visit);

  // Checks one slice of the entries, which takes a fraction of a second, and removes the damaged
  // ones. `from` is empty at first, and then the previous result's `next`. The last slice also
  // repairs the teams' usage.
  Verified Verify(const std::string& from);

  // Returns the usage of each team that owns any entry.
  const std::map<std::string, Usage>& usage() const { return usage_; }
  Usage TotalUsage() const;

  // Returns the record with this name, or nothing if there is none.
  std::optional<std::string> ReadRecord(const std::string& name);
  // Visits each record whose name starts with `prefix`. `visit` gets the rest of the name and the
  // value, and must not change the store.
  void ForEachRecord(const std::string& prefix,
                     const std::function<void(std::string_view, std::string_view value)>& visit);
  void WriteRecords(Batch records, Durability durability = Durability::kSurvivesTheMachine);

  Database& database() { return database_; }

 private:
  std::optional<Entry> ReadEntry(const Digest& key);
  bool HasIntactBytes(const Entry& entry);
  bool IsShared(const Digest& digest, const Digest& key);
  void Replace(const Digest& key, const std::optional<Entry>& entry, Batch batch);
  void LoadUsage();
  bool RepairUsage();
  std::chrono::seconds Now() const;

  Database database_;
  std::function<WallTime()> clock_;
  std::map<std::string, Usage> usage_;
  bool usage_in_doubt_ = false;  // Set after a failed write, which may still have taken effect.
};

}  // namespace kiln::artifacts
