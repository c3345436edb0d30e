#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <thread>
#include <utility>
#include <vector>

namespace kiln::runtime {

// Runs the tasks of one kernel at a time on several threads. The calling thread works too, and
// never waits for a thread that has claimed no task.
//
// Each thread gets an equal run of the tasks and takes them in order, so that it reads memory in
// one stream. A thread that has finished steals from the ends of the others' runs.
class ThreadPool {
 public:
  // Calls task(argument, i) for each i below `count`, on any threads, and returns when all the
  // calls have returned.
  using ParallelFor =
      std::function<void(size_t count, void (*task)(void*, size_t), void* argument)>;

  // Starts threads of its own. `threads` includes the calling thread. Any number of threads may
  // call Run on such a pool, and one that finds it busy does its tasks alone.
  explicit ThreadPool(int threads);
  // Starts no thread, and borrows at most `threads` from `lender`. Only one thread at a time may
  // use such a pool.
  ThreadPool(int threads, ParallelFor lender);
  ~ThreadPool();

  int size() const { return threads_; }

  // Calls `body`, which may call Run many times. Borrowing threads costs more than a small kernel
  // takes, so they are borrowed once for all of it, unless the last body had no use for them.
  // `body` may then be called on one of those threads.
  template <typename Body>
  void Hold(const Body& body) {
    lender_&& std::exchange(was_needed_, false) ? Borrow(std::cref(body)) : body();
  }

  // Calls work(thread, begin, end) on ranges that together cover [0, tasks), and returns when all
  // have finished. `thread` is below size(), and differs between calls that run at once.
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

  static constexpr size_t kLineBytes = 128;  // CPUs fetch the lines of their caches in pairs.

  // The units of work from `begin` up to `end` that nobody has claimed yet.
  struct Range {
    uint32_t begin = 0;
    uint32_t end = 0;
  };
  struct alignas(kLineBytes) Queue {
    std::atomic<Range> unclaimed;
  };

  void Share(int64_t tasks, const void* work, Call call);
  void Borrow(const std::function<void()>& body);
  void Join(int thread);
  void Drain(int owner, int thread);
  bool HasOwnWork(int thread) const;
  void TakeTasks(int thread);
  void Serve(int thread);
  void Dismiss();
  void Stop();

  int threads_;
  std::vector<Queue> queues_;
  // The threads that tasks are dealt to. For a pool that borrows, it is the most that have ever
  // been there at once.
  std::atomic<int> width_;
  ParallelFor lender_;
  alignas(kLineBytes) std::atomic_flag is_busy_;
  bool is_borrowing_ = false;
  bool was_needed_ = true;
  // These four are read only after claiming work, when they cannot change.
  alignas(kLineBytes) int64_t tasks_ = 0;
  int64_t unit_ = 1;  // The tasks in a unit of work. It is 1 unless there are billions.
  const void* work_ = nullptr;
  Call call_ = nullptr;
  std::atomic<int64_t> unfinished_ = 0;  // In units.
  alignas(kLineBytes) std::atomic<int> sleepers_ = 0;
  std::atomic<int> alarm_ = 0;  // Changes when sleeping threads should look again.
  std::atomic<bool> stopping_ = false;
  std::vector<std::thread> helpers_;
};

}  // namespace kiln::runtime
