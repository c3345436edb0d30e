#pragma once

#include <chrono>
#include <functional>
#include <optional>
#include <stop_token>
#include <string>
#include <unordered_set>

#include "artifacts/store/objects.h"
#include "artifacts/store/store.h"
#include "coordinator/storage/background.h"

namespace kiln::coordinator {

// Looks after a store's bucket: it watches whether that answers, names new objects, and deletes
// those that nothing uses. Without a bucket it does nothing.
//
// An object is deleted only after the store has durably given it up, which a ledger allows only the
// leader. Its name is never used again, so a deletion that a pause has held up harms nothing.
class BucketKeeper {
 public:
  // `open` is null if there is no bucket. `is_back` is called when the bucket has become usable.
  BucketKeeper(artifacts::Store& store, Background& background, const artifacts::BucketOpener& open,
               std::function<void()> is_back);

  bool has_bucket() const { return objects_.has_value(); }
  bool is_ready() const { return objects_ && objects_->is_ready(); }
  // Returns why the bucket cannot be used, or an empty string unless it has failed.
  std::string outage() const { return objects_ ? objects_->outage() : ""; }
  // Throws a transient error if there is no bucket.
  artifacts::Objects& objects();

  // Names a new object, which no sweep removes until it is released.
  artifacts::ObjectId Reserve();
  // Unless its entry has taken the object by now, that is deleted.
  void Release(const artifacts::ObjectName& name);

  // Call this when an object is damaged or missing. The leader drops its entry. A standby cannot,
  // so it should leave requests to the leader for as long as `has_met_loss` holds.
  void NoteLost(const artifacts::ObjectName& name);
  bool has_met_loss() const { return now_ < loss_forgotten_; }

  void Tick(std::chrono::milliseconds now);
  // Ends the requests that are under way, for good.
  void Interrupt() { stop_.request_stop(); }

  // Deletes the objects that no entry has, which a crash or an abandoned upload can leave behind.
  artifacts::Task RemoveOrphans();
  // Checks that each entry's object exists. It does not read them, since a bucket keeps its own
  // checksums, and whoever downloads an object checks it.
  artifacts::Task Verify();

 private:
  bool IsInUse(const artifacts::ObjectName& name);
  void Probe();
  artifacts::Task RemoveUnused();

  artifacts::Store& store_;
  Background& background_;
  std::function<void()> is_back_;
  const uint64_t epoch_;  // It is 0 on a standby.
  std::stop_source stop_;
  std::optional<artifacts::Objects> objects_;
  std::unordered_set<uint64_t> reserved_;  // By their serials.
  std::string new_folder_ = RandomName();
  std::string logged_outage_;
  std::chrono::milliseconds now_{};
  std::optional<std::chrono::milliseconds> probed_;
  std::chrono::milliseconds loss_forgotten_{};
  bool probing_ = false;
  bool removing_ = false;
};

}  // namespace kiln::coordinator
