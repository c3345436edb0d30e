#pragma once

#include <functional>
#include <map>
#include <memory>
#include <mutex>

namespace kiln::runtime {

// What has been made of one object on each GPU. Any number of threads may share it.
class DeviceCopies {
 public:
  using Load = std::function<std::shared_ptr<const void>()>;

  // Returns the copy for a GPU, which this object owns. It calls `load` to make it, unless an
  // earlier call has succeeded.
  const void* On(int gpu, const Load& load) const {
    const std::scoped_lock lock(mutex_);
    std::shared_ptr<const void>& loaded = copies_[gpu];
    if (!loaded) loaded = load();
    return loaded.get();
  }

 private:
  mutable std::mutex mutex_;
  mutable std::map<int, std::shared_ptr<const void>> copies_;
};

}  // namespace kiln::runtime
