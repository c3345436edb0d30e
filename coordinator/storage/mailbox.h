#pragma once

#include <functional>
#include <mutex>
#include <utility>
#include <vector>

namespace kiln::coordinator {

// A thread-safe queue through which other threads hand work to the coordinator's thread.
class Mailbox {
 public:
  // `wake` is called when work is posted to an empty mailbox, on the thread that posted.
  explicit Mailbox(std::function<void()> wake) : wake_(std::move(wake)) {}

  void Post(std::function<void()> work) {
    std::unique_lock lock(mutex_);
    waiting_.push_back(std::move(work));
    const bool is_first = waiting_.size() == 1;
    lock.unlock();
    if (is_first) wake_();
  }

  // Removes and returns all the waiting work, oldest first.
  std::vector<std::function<void()>> Take() {
    const std::scoped_lock lock(mutex_);
    return std::exchange(waiting_, {});
  }

 private:
  std::function<void()> wake_;
  std::mutex mutex_;
  std::vector<std::function<void()>> waiting_;
};

}  // namespace kiln::coordinator
