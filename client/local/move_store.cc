#include "client/local/move_store.h"

#include <thread>

#include "base/temporary_folder.h"
#include "coordinator/storage/store_lock.h"

namespace kiln::client {
namespace {

// This must cover one batch of the copy. Only a command that is killed makes others wait for it.
constexpr std::chrono::seconds kLeaseOfMove(60);
// A coordinator that was killed holds its lease for a few more seconds.
constexpr std::chrono::seconds kWaitForLease(10);
constexpr std::chrono::milliseconds kLeasePoll(200);

// A store in a folder, under its lock.
struct FolderSide {
  explicit FolderSide(const std::filesystem::path& folder) : lock(folder) {
    if (!lock.TryTake())
      throw Transient(lock.Owner().Name(), " has the store ", folder.string(), "; stop it first");
    store.emplace(folder);
  }

  coordinator::StoreLock lock;
  std::optional<artifacts::Store> store;
};

// The store in a ledger, under its lease, with a cache that lasts as long as this object.
class LedgerSide {
 public:
  LedgerSide(artifacts::Ledger& ledger, const std::filesystem::path& scratch,
             const std::function<void()>& check_in)
      : ledger_(ledger), cache_(scratch), store_(cache_.path(), {.ledger = &ledger}) {
    while (!store_.Follow()) check_in();
    std::optional<artifacts::Lease> lease;
    for (const auto end = std::chrono::steady_clock::now() + kWaitForLease;
         !(lease = ledger.Acquire(term_, "kiln store move on " + HostName(), false));
         std::this_thread::sleep_for(kLeasePoll)) {
      check_in();
      store_.Follow();
      if (std::chrono::steady_clock::now() > end)
        throw Transient(store_.mirror()->head().leader,
                        " leads the farm; stop all its coordinators first");
    }
    store_.Lead(*lease);
  }

  ~LedgerSide() try { ledger_.Resign(term_); } catch (...) {
    return;
  }

  artifacts::Store& store() { return store_; }

 private:
  artifacts::Ledger& ledger_;
  TemporaryFolder cache_;
  artifacts::Store store_;
  uint64_t term_ = RandomId() / 2 + 1;
};

}  // namespace

artifacts::Copied MoveStore(const std::filesystem::path& from, const std::filesystem::path& to,
                            const EngineOptions& engines, const std::function<void()>& check_in) {
  Require(from.empty() || artifacts::HasStore(from), "there is no store in ", from.string());
  const std::unique_ptr<artifacts::Ledger> ledger = OpenLedger(engines, kLeaseOfMove);
  const artifacts::BucketOpener open = BucketOpenerOf(engines);
  std::optional<FolderSide> source;
  std::optional<FolderSide> destination;
  std::optional<LedgerSide> shared;
  if (!from.empty()) source.emplace(from);
  if (ledger) shared.emplace(*ledger, from.empty() ? to : from, check_in);
  Require(source || shared->store().ReadRecord(artifacts::kFarmKeyRecord) ||
              shared->store().TotalUsage().entries > 0,
          "the database has no store");
  if (!to.empty()) destination.emplace(to);
  // Each side has a folder of its own in the bucket.
  std::optional<artifacts::Objects> read;
  std::optional<artifacts::Objects> written;
  if (open) read.emplace(open({}));
  if (!destination) written.emplace(open({}));
  return artifacts::CopyStore(
      {source ? *source->store : shared->store(), read ? &*read : nullptr},
      {destination ? *destination->store : shared->store(), written ? &*written : nullptr}, [&] {
        check_in();
        if (shared) shared->store().mirror()->Renew(false);
      });
}

}  // namespace kiln::client
