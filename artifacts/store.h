#pragma once

#include <filesystem>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "artifacts/database.h"
#include "artifacts/digest.h"
#include "protocol/wire.h"

namespace kiln {

inline constexpr int kStoreVersion = 1;

struct Provenance {
  std::string owner;                   // The team whose quota it counts against.
  std::vector<Digest> references;      // The keys of the entries that it needs or was made from.
  std::vector<std::string> suppliers;  // The access keys of the workers that made it.
  schema::Sharing sharing = schema::Sharing::NONE;
  WallTime cost{};  // What workers took to make it.
};

struct Entry {
  Digest digest;
  uint64_t size = 0;
  std::chrono::seconds used{};
  Provenance provenance;
};

// Entries with equal bytes share them on disk, and each counts here.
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

// Maps keys to digests, and digests to bytes; and holds named records beside them. docs/formats.md
// has the layout. Each change is atomic. Only one process may have a store open, and one thread use
// it. Every failure is a transient error that names the folder.
class Store {
 public:
  // Creates the store if there is none.
  explicit Store(const std::filesystem::path& folder, const DatabaseOptions& options = {},
                 std::function<WallTime()> clock = WallClock);

  // Both count as a use. Find does not read the bytes. Get drops an entry whose bytes no longer
  // match their digest.
  std::optional<Entry> Find(const Digest& key);
  std::optional<std::string> Get(const Digest& key);
  void Put(const Digest& key, std::string_view bytes, const Provenance& provenance);
  void Erase(const Digest& key);
  // `visit` must not change the store.
  void ForEachEntry(const std::function<void(const Digest& key, const Entry&)>& visit);

  // The same, in order from the key `from` on, until `visit` returns false.
  void ScanEntries(const Digest& from,
                   const std::function<bool(const Digest&, const Entry&)>& visit);

  // Checks the entries from `from` on, for a fraction of a second, and mends what it finds.
  Verified Verify(const std::string& from);

  const std::map<std::string, Usage>& usage() const { return usage_; }
  Usage TotalUsage() const;

  std::optional<std::string> ReadRecord(const std::string& name);
  // Gives `visit` what follows the prefix in each name. It must not change the store.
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
  bool MendUsage();
  std::chrono::seconds Now() const;

  Database database_;
  std::function<WallTime()> clock_;
  std::map<std::string, Usage> usage_;
  bool usage_in_doubt_ = false;  // A write that failed may still have happened.
};

}  // namespace kiln
