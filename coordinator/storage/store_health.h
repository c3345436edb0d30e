#pragma once

#include <functional>
#include <string>
#include <vector>

#include "artifacts/store/store.h"
#include "coordinator/storage/bucket_keeper.h"

namespace kiln::coordinator {

// An upload that a tag or a kept build cannot do without.
struct Need {
  std::string team;
  std::string loss;  // What to tell the team if the upload, or a chunk of it, is gone.
  Digest key;
};

// Verifies the store, and after any damage works out which tags and builds have lost something.
class StoreHealth {
 public:
  using Verified = std::function<void(const std::optional<Error>&, uint64_t entries)>;

  // `repaired` is called when entries may have been lost. The store is verified whenever `interval`
  // has passed since the last time, or only on request if that is zero.
  StoreHealth(artifacts::Store& store, Background& background, BucketKeeper& bucket,
              WallTime interval, std::function<std::vector<Need>()> needs,
              std::function<void()> repaired);

  // Checks the whole store, and then the needs. The faults are left with the store.
  void Verify(Verified verified);
  // Calls `done` once the losses are up to date.
  void WhenChecked(Done done);
  void Tick(std::chrono::milliseconds now);

  // Returns what the tags and the builds of a team have lost, or those of all if it is empty.
  std::vector<std::string> LossesOf(const std::string& team) const;

 private:
  void Start();
  artifacts::Task Check(bool whole_store);
  artifacts::Task FindLosses();

  artifacts::Store& store_;
  Background& background_;
  BucketKeeper& bucket_;
  WallTime interval_;
  std::function<std::vector<Need>()> needs_;
  std::function<void()> repaired_;
  std::vector<std::string> losses_;
  std::vector<Verified> waiting_;
  std::vector<Done> waiting_for_losses_;
  std::chrono::seconds verified_{};
  uint64_t entries_ = 0;
  uint64_t repairs_ = 0;  // The store's count, as of the last check.
  // While there are losses, they are checked again now and then, because an upload can end one.
  std::chrono::milliseconds next_recheck_{};
  bool recheck_;
  bool checking_ = false;
};

}  // namespace kiln::coordinator
