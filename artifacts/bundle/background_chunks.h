#pragma once

#include <functional>
#include <future>
#include <string>
#include <string_view>

namespace kiln::artifacts {

// Cuts a stream into chunks of one size, and hands them in order to a function on another thread.
// SHA-256 takes about as long as packing and writing together, so the writers use this for it.
class BackgroundChunks {
 public:
  BackgroundChunks(size_t chunk_bytes, std::function<void(std::string_view)> take)
      : chunk_bytes_(chunk_bytes), take_(std::move(take)) {}

  void Add(std::string_view bytes) {
    while (!bytes.empty()) {
      if (waiting_.size() == chunk_bytes_) {
        Wait();
        taken_.swap(waiting_);
        waiting_.clear();
        job_ = std::async(std::launch::async, [this] { take_(taken_); });
      }
      const std::string_view part = bytes.substr(0, chunk_bytes_ - waiting_.size());
      waiting_ += part;
      bytes.remove_prefix(part.size());
    }
  }

  // Returns when the function has had the last chunk, which may be shorter.
  void Finish() {
    Wait();
    if (!waiting_.empty()) take_(waiting_);
  }

 private:
  void Wait() {
    if (job_.valid()) job_.get();
  }

  size_t chunk_bytes_;
  std::function<void(std::string_view)> take_;
  std::string waiting_;
  std::string taken_;
  std::future<void> job_;  // Last, because its destructor waits for the thread.
};

}  // namespace kiln::artifacts
