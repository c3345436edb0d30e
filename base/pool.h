#pragma once

#include <functional>
#include <memory>
#include <mutex>
#include <vector>

namespace kiln {

// Objects that are costly to make and that one thread may use at a time, such as connections. The
// pool itself is thread-safe.
template <typename Item>
class Pool {
 public:
  explicit Pool(std::function<std::unique_ptr<Item>()> make) : make_(std::move(make)) {}

  // Lends an idle item, or a new one, until the pointer is dropped. The pool must outlive that.
  std::shared_ptr<Item> Borrow() {
    std::unique_lock lock(mutex_);
    std::unique_ptr<Item> item = idle_.empty() ? nullptr : std::move(idle_.back());
    if (item) idle_.pop_back();
    lock.unlock();
    return {(item ? std::move(item) : make_()).release(), [this](Item* returned) {
              const std::scoped_lock returning(mutex_);
              idle_.emplace_back(returned);
            }};
  }

 private:
  std::function<std::unique_ptr<Item>()> make_;
  std::mutex mutex_;
  std::vector<std::unique_ptr<Item>> idle_;
};

}  // namespace kiln
