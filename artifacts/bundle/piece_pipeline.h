#pragma once

#include <condition_variable>
#include <exception>
#include <functional>
#include <mutex>
#include <string>
#include <string_view>
#include <thread>
#include <vector>

namespace kiln::artifacts {

// Makes the pieces of a stream on several threads, and passes them through some stages, each of
// which gets them in order. The thread that makes a piece takes it through all the stages, so its
// bytes stay in that thread's cache. Different stages work on different pieces at the same time.
class PiecePipeline {
 public:
  // Returns the piece of the given number. It may keep the bytes in the string, which is its
  // thread's.
  using Make = std::function<std::string_view(size_t, std::string&)>;
  using Stage = std::function<void(std::string_view)>;

  // The caller's thread counts as one of `threads`. The others start when there is work for them.
  PiecePipeline(int threads, std::vector<Stage> stages);

  // Adds `count` pieces to the stream, and returns when all the stages have had them. Between
  // pieces it calls `check_in`, on the caller's thread. If any of the functions throws, this
  // rethrows that, as does every later call.
  void Run(size_t count, const Make& make, const std::function<void()>& check_in);

 private:
  // Takes the next piece through the stages. `lock` is held before and after, but not meanwhile.
  void DoPiece(std::unique_lock<std::mutex>& lock, const Make& make, std::string& room);
  void Help(const std::stop_token& stop);
  bool HasPiece() const { return next_ < count_ && !failure_; }

  size_t threads_;
  std::vector<Stage> stages_;
  std::string room_;
  std::mutex mutex_;
  std::condition_variable_any started_;
  std::condition_variable advanced_;
  const Make* make_ = nullptr;
  size_t count_ = 0;
  size_t next_ = 0;
  size_t unfinished_ = 0;      // The pieces that threads are working on.
  std::vector<size_t> turns_;  // For each stage, the piece that it waits for.
  std::exception_ptr failure_;
  std::vector<std::jthread> helpers_;  // Last, because their destructors wait for the threads.
};

}  // namespace kiln::artifacts
