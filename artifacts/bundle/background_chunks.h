#pragma once

#include <functional>
#include <future>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace kiln::artifacts {

// Cuts a stream into chunks of one size, and hands them in order to some functions, each of which
// runs on a thread of its own. They all read one copy of a chunk, while the next is being filled.
class BackgroundChunks {
 public:
  using Take = std::function<void(std::string_view)>;

  BackgroundChunks(size_t chunk_bytes, std::vector<Take> takers)
      : chunk_bytes_(chunk_bytes), takers_(std::move(takers)) {}

  // Rethrows what a function has thrown for an earlier chunk.
  void Add(std::string_view bytes) {
    while (!bytes.empty()) {
      if (waiting_.size() == chunk_bytes_) {
        Wait();
        taken_.swap(waiting_);
        waiting_.clear();
        for (const Take& take : takers_)
          jobs_.push_back(std::async(std::launch::async, [this, &take] { take(taken_); }));
      }
      const std::string_view part = bytes.substr(0, chunk_bytes_ - waiting_.size());
      waiting_ += part;
      bytes.remove_prefix(part.size());
    }
  }

  // Returns when the functions have had the last chunk, which may be shorter.
  void Finish() {
    Wait();
    if (waiting_.empty()) return;
    for (const Take& take : takers_) take(waiting_);
  }

 private:
  void Wait() {
    for (std::future<void>& job : std::exchange(jobs_, {})) job.get();
  }

  size_t chunk_bytes_;
  std::vector<Take> takers_;
  std::string waiting_;
  std::string taken_;
  std::vector<std::future<void>> jobs_;  // Last, because their destructors wait for the threads.
};

}  // namespace kiln::artifacts
