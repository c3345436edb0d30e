#pragma once

#include <deque>
#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <unordered_set>
#include <vector>

#include "artifacts/store/entry_copies.h"
#include "artifacts/store/mirror.h"
#include "artifacts/store/records.h"
#include "protocol/schema/chunks.h"

namespace kiln::artifacts {

inline constexpr int kStoreVersion = 2;
inline constexpr const char* kDatabaseFolder = "db";
inline constexpr const char* kBlobBytesRow = "sizes";
// A purge changes this record. If the database loses that change, it drops its whole cache.
inline constexpr const char* kPurgeRecord = "purge";

// The record that has the store's id. The id of a store that was made in version 1 has a prefix.
inline constexpr const char* kIdRecord = "id";
inline constexpr const char* kMigratedStorePrefix = "1-";

// This record is there while a store is being moved into this one, which nothing else may use then.
inline constexpr const char* kMovingRecord = "moving";
// The coordinator's own key pair, which a ledger must not keep as plain text.
inline constexpr const char* kFarmKeyRecord = "farm-key";
// A folder that is a cache of a ledger has this empty file in place of that of the version.
inline constexpr const char* kCacheFile = "version-2-cache";

// What has yet to travel between a store and its bucket. The store does no I/O with the bucket, so
// its owner works these off.
struct Backlog {
  std::deque<Digest> unwritten;  // Entries that may lack an object. Uploads come first.
  std::deque<Digest> unloaded;   // Entries whose content is wanted here.
  std::unordered_set<Digest, DigestHash> loading;  // Those, and the ones that are on their way.
  std::vector<ObjectName> unused;  // Objects that may be deleted after the next Flush.
};

// Returns whether a store has been made in this folder, even if parts of it have been lost since.
bool HasStore(const std::filesystem::path& folder);

// The content-addressed store. It maps keys to digests and digests to bytes, and also holds named
// records. docs/formats.md has the layout. Each change is atomic. Only one process may have a store
// open, and only one thread may use it, except for its blobs and its disk.
//
// When a call meets damage, the store repairs itself as far as it can, notes the fault, and carries
// the call out. Every failure is a transient error that names the folder.
//
// With a ledger the folder is a cache, which may lack contents that the bucket has. Only the leader
// can change the store then. A call that cannot be carried out yet throws an error that says to
// wait.
class Store {
 public:
  // Hears of each use of an entry, with `before` and `after` the same, and of each change to one,
  // with null for no entry. It must not use the store.
  using Observer = std::function<void(const Digest& key, const Entry* before, const Entry* after)>;

  // Creates the store if there is none, and migrates one of an earlier version.
  explicit Store(const std::filesystem::path& folder, const StoreOptions& options = {},
                 std::function<WallTime()> clock = WallClock);
  ~Store();

  // Returns the key's entry without reading its bytes, or nothing if there is none. This counts as
  // a use of the entry. Without `refresh`, only the observers hear of the use.
  std::optional<Entry> Find(const Digest& key, bool refresh = true);
  // Like Find, but it is no use of the entry.
  std::optional<Entry> Peek(const Digest& key);
  // Returns the key's bytes, or nothing if there is no entry. This counts as a use too. If the
  // bytes are damaged, it removes the entry and returns nothing.
  std::optional<std::string> Get(const Digest& key);
  // Adds an entry, or replaces the one that the key has.
  void Put(const Digest& key, std::string_view bytes, const Provenance& provenance);
  void Erase(const Digest& key);
  // Returns the next entries in the order of their keys, about a millisecond's worth. `after` is
  // the last key of the slice before, or nothing at first. The slice is empty at the end.
  std::vector<KeyedEntry> Slice(const std::optional<Digest>& after);
  // The observer is called until the pointer is dropped.
  [[nodiscard]] std::shared_ptr<const Observer> Observe(Observer observer);

  // The next five let other threads move the bytes of large entries, through blobs().
  //
  // Adds or replaces an entry whose bytes the caller has put there.
  void AddBlob(const Digest& key, const Digest& digest, uint64_t size,
               const Provenance& provenance);
  // Does the same for a team's chunks, in one write, but only for those that have no entry yet. It
  // returns which those were. They count as never used until a list refers to them. With `objects`,
  // each chunk is that object in the bucket, and no blob.
  std::vector<bool> AddChunks(const std::string& team, const std::vector<protocol::Chunk>& chunks,
                              const std::vector<ObjectId>& objects = {});
  // Returns the entry's bytes, unchecked, if they are in the database and not in a blob.
  std::optional<std::string> ContentInDatabase(const Entry& entry);
  // Call this when a content is damaged or missing. Unless it has been put again meanwhile, all the
  // entries that have it and no object are removed, and the fault is noted.
  void DropDamaged(const Digest& digest);
  // Returns whether any entry has this content.
  bool IsHeld(const Digest& digest);

  // Adds an entry of another store as it is. `bytes` is not used if the entry has an object.
  void Adopt(const Digest& key, const Entry& entry, std::string_view bytes);

  // The next group is for a store with a bucket.
  Backlog& backlog() { return backlog_; }
  // Returns whether Get can read these entries now, and otherwise asks for their contents.
  bool Load(std::span<const Digest> keys);
  void RequireLoaded(std::span<const Digest> keys);
  // Returns whether these entries would outlive this machine after a Flush, and otherwise hurries
  // them.
  bool IsWritten(std::span<const Digest> keys);
  // Keeps the content that has come from the entry's object, unless the entry has changed.
  void NoteLoaded(const KeyedEntry& loaded, std::string_view bytes);
  // Gives the entry the object that its content was written to, unless the entry has changed.
  void NoteWritten(const KeyedEntry& written);
  // Call this when an object is damaged or missing. Its entry is removed, and the fault is noted.
  void DropLost(const ObjectName& name);
  // Makes the changes so far durable, in the ledger or else on this disk.
  void Flush();

  // The next group is for a store with a ledger. `mirror` returns null for any other.
  Mirror* mirror() { return mirror_.get(); }
  // Takes some of the ledger's changes, and returns whether it has them all. The leader must not.
  bool Follow();
  // Starts over, and so stops leading, if the folder has been wiped.
  void CheckCacheFolder();
  // Catches up, and from then on takes changes.
  void Lead(const Lease& lease);
  // Makes sure that no other coordinator has changed the store. Without a ledger it does nothing.
  void Confirm();
  // Puts the changes so far into the ledger. Without a ledger it does nothing.
  void Commit();

  // Returns the usage of each team that owns any entry.
  const std::map<std::string, Usage>& usage() const { return usage_; }
  Usage TotalUsage() const;
  void CorrectUsage(const std::map<std::string, Usage>& actual);
  uint64_t DiskBytes();

  // Returns the record with this name, or nothing if there is none.
  std::optional<std::string> ReadRecord(const std::string& name);
  // Visits each record whose name starts with `prefix`. `visit` gets the rest of the name and the
  // value.
  void ForEachRecord(const std::string& prefix,
                     const std::function<void(std::string_view, std::string_view value)>& visit);
  // A record that names uploads must be written only after a sync of the blobs.
  void WriteRecords(const Batch& records, Durability durability = Durability::kSurvivesTheMachine);
  // Returns the store's id, which is chosen now if it has none yet.
  std::string Id();
  // These two keep a list of messages in a record. The write is not synced.
  std::vector<std::string> ReadTexts(const std::string& name);
  void WriteTexts(const std::string& name, const std::vector<std::string>& texts);

  // Throws unless the disk has room for `bytes`, plus its margin.
  void RequireRoomFor(uint64_t bytes);
  // Call this every second or so. It saves counters, and mends what a full disk has left undone.
  void Maintain();

  // The damage that has been found, and that nobody has taken yet. It outlives the process.
  const std::vector<std::string>& faults() const { return faults_; }
  std::vector<std::string> TakeFaults();
  void NoteFault(std::string fault);
  // Counts the faults that this object has noted, and the times that it has dropped its cache.
  uint64_t repairs() const { return repairs_; }
  // Checks the journal, and compares it with the database.
  void CheckRecords();
  // Makes a new database of what can be read in the old one, the journal and the copies of entries.
  void Rebuild(const std::string& damage);
  // Does the same, but keeps nothing of the old database. This needs no free space.
  void DropCache();

  // Whether some contents are still where version 1 kept them, because the disk had no room.
  bool migrating() const { return migrating_; }
  // Runs a function on the database. If it meets damage, it runs again after the repair.
  template <typename Function>
  auto WithDatabase(const Function& function) {
    if (opening_) return function(*database_);
    if (!database_) Open();
    try {
      return function(*database_);
    } catch (const Damaged& damage) {
      Rebuild(damage.what());
      return function(*database_);
    }
  }

  BlobStore& blobs() { return blobs_; }
  const Disk& disk() const { return disk_; }
  EntryCopies copies() { return {disk_, blobs_}; }
  std::chrono::seconds Now() const;

 private:
  // These are in store.cc.
  void Notify(const Digest& key, const Entry* before, const Entry* after);
  void Write(const Batch& batch);
  void WriteEntries(Batch batch, const std::vector<std::pair<Digest, const Entry*>>& entries);
  void Insert(const Digest& key, const Entry& entry, std::string_view bytes);
  void Replace(const Digest& key, const Entry* entry, Batch batch);
  void SettleUsage();
  std::vector<Digest> HoldersOf(const Digest& digest, size_t most);
  void LoadUsage();

  // These are in store_repair.cc.
  void LoadFaults();
  void Open();
  void OpenDatabase();
  void Load();
  void Label();
  void ReplaceDatabase(bool salvage);
  void CopyWhatIsReadable(Database& old);
  void Reconcile(bool damaged);
  void RestoreUploads();

  // These are in store_as_cache.cc.
  void OpenCache();
  void EmptyCache(const std::string& cause);
  void Apply(const Batch& rows);
  bool HasContent(const Entry& entry);
  void AskFor(const Digest& key);

  // These are in store_migration.cc.
  void Migrate();
  void EmptyBlobFile(const std::string& name);
  void MoveUploads();

  Disk disk_;
  BlobStore blobs_;
  Records records_;
  std::function<WallTime()> clock_;
  std::unique_ptr<Database> database_;  // Null only after a repair has failed.
  bool opening_ = false;                // While it is set, damage is thrown, and not repaired.
  bool labelled_ = false;               // Whether the database has this version's number.
  bool migrating_ = false;
  std::unique_ptr<Mirror> mirror_;
  bool applying_ = false;  // Whether the changes that are being written come from the ledger.
  Backlog backlog_;

  std::map<std::string, Usage> usage_;
  bool usage_in_doubt_ = false;  // Set after a failed write, which may still have taken effect.
  uint64_t unchecked_bytes_;
  uint64_t saved_blob_bytes_ = 0;
  std::vector<std::weak_ptr<const Observer>> observers_;
  std::vector<std::string> faults_;
  bool faults_unsaved_ = false;
  uint64_t repairs_ = 0;
};

}  // namespace kiln::artifacts
