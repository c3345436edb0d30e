#pragma once

#include <functional>

#include "coordinator/storage/bucket_keeper.h"

namespace kiln::coordinator {

// Works off the backlog of a store that has a ledger. It writes new contents through to the bucket,
// and loads those that this coordinator wants and lacks. One batch travels each way at a time.
class WriteThrough {
 public:
  // `progressed` is called after each batch, so that what waits for one can go on.
  WriteThrough(artifacts::Store& store, Background& background, BucketKeeper& bucket,
               std::function<void()> progressed)
      : store_(store),
        background_(background),
        bucket_(bucket),
        progressed_(std::move(progressed)) {}

  // Starts the next batches, if there are any. It is cheap, and does not throw.
  void Advance();
  // Returns about how many entries are only on this machine.
  size_t unwritten() const { return store_.backlog().unwritten.size() + writing_; }

 private:
  struct Item;
  void Write();
  void EndWriting(const std::vector<Item>& items);
  void Load();
  void EndLoading(const std::vector<Item>& items);

  artifacts::Store& store_;
  Background& background_;
  BucketKeeper& bucket_;
  std::function<void()> progressed_;
  size_t writing_ = 0;
  bool loading_ = false;
};

}  // namespace kiln::coordinator
