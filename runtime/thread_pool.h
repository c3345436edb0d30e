#pragma once

#include <atomic>
#include <cstdint>
#include <thread>
#include <vector>

namespace kiln::runtime {

// Runs the tasks of one kernel at a time on several threads. The calling thread works too, and
// never waits for a thread that has claimed no task.
class ThreadPool {
 public:
  // `threads` includes the calling thread.
  explicit ThreadPool(int threads);
  ~ThreadPool();

  int size() const { return threads_; }

  // Calls work(thread, begin, end) on ranges that together cover [0, tasks), and returns when all
  // have finished. The caller is thread 0.
  template <typename Work>
  void Run(int64_t tasks, const Work& work) {
    if (tasks > 1 && threads_ > 1) {
      Share(tasks, &work, [](const void* erased, int thread, int64_t begin, int64_t end) {
        (*static_cast<const Work*>(erased))(thread, begin, end);
      });
    } else if (tasks > 0) {
      work(0, 0, tasks);
    }
  }

 private:
  using Call = void (*)(const void*, int, int64_t, int64_t);

  void Share(int64_t tasks, const void* work, Call call);
  bool TakeTasks(int thread);
  void Serve(int thread);
  void Stop();

  int threads_;
  // These three are read only after claiming tasks, when they cannot change.
  int64_t tasks_ = 0;
  const void* work_ = nullptr;
  Call call_ = nullptr;
  std::atomic<int64_t> unclaimed_ = 0;
  std::atomic<int64_t> unfinished_ = 0;
  std::atomic<int> alarm_ = 0;  // Changes when sleeping threads should look again.
  std::atomic<bool> stopping_ = false;
  std::vector<std::thread> helpers_;
};

}  // namespace kiln::runtime
