#pragma once

#include <functional>
#include <mutex>
#include <utility>
#include <vector>

namespace kiln::coordinator {

// A thread-safe queue through which other threads hand work to the coordinator's thread.
class Mailbox {
 public:
  // `wake` is called after each Post, on the thread that posted.
  explicit Mailbox(std::function<void()> wake) : wake_(std::move(wake)) {}

  void Post(std::function<void()> work) {
    {
      const std::scoped_lock lock(mutex_);
      waiting_.push_back(std::move(work));
    }
    wake_();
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
