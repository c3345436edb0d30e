#pragma once

#include <algorithm>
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
// A kernel says how many threads it can use. It gets the first that many, and the others are not
// disturbed, so the same share of a tensor goes to the same core from one kernel to the next.
//
// Each of them gets an equal run of the tasks and takes them in order, so that it reads memory in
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
  // have finished. It deals them to at most `wanted` threads. `thread` is below size(), differs
  // between calls that run at once, and is 0 if only one thread is wanted.
  template <typename Work>
  void Run(int64_t tasks, int64_t wanted, const Work& work) {
    if (const int64_t most = std::min<int64_t>({tasks, wanted, threads_}); most > 1) {
      Share(tasks, static_cast<int>(most), &work,
            [](const void* erased, int thread, int64_t begin, int64_t end) {
              (*static_cast<const Work*>(erased))(thread, begin, end);
            });
    } else if (tasks > 0) {
      work(0, 0, tasks);
    }
  }

  // Returns where the run of a thread starts, when `tasks` are dealt to `width` threads.
  static int64_t StartOfRun(int64_t tasks, int thread, int width) {
    return (tasks * thread + width - 1) / width;
  }
  // Returns how many of the tasks that are left in a run a thread claims at once. Claims shrink as
  // the work runs out, so that threads finish together.
  static int64_t ClaimOf(int64_t left) { return std::max<int64_t>(left / 3, 1); }

 private:
  using Call = void (*)(const void*, int, int64_t, int64_t);

  static constexpr size_t kLineBytes = 128;  // CPUs fetch the lines of their caches in pairs.

  // The units of work from `begin` up to `end` that nobody has claimed yet. Clang needs the
  // alignment to change both with one instruction.
  struct alignas(uint64_t) Range {
    uint32_t begin = 0;
    uint32_t end = 0;
  };
  // All that a launch exchanges with one thread. No counter is shared among all of them.
  struct alignas(kLineBytes) Queue {
    std::atomic<Range> unclaimed;
    std::atomic<uint32_t> unfinished = 0;
    std::atomic<int> width = 0;      // How many queues the launch has filled.
    std::atomic<int> is_asleep = 0;  // Whoever wakes the thread clears this.
  };

  void Share(int64_t tasks, int most, const void* work, Call call);
  void Borrow(const std::function<void()>& body);
  void Join(int thread);
  void Drain(int owner, int thread);
  bool HasOwnWork(int thread) const;
  void TakeTasks(int thread, int width);
  void Serve(int thread);
  void Wake(int thread);
  void Dismiss();
  void Stop();

  int threads_;
  std::vector<Queue> queues_;
  // The threads that tasks can be dealt to. For a pool that borrows, it is the most that have ever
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

  alignas(kLineBytes) std::atomic<bool> stopping_ = false;
  std::vector<std::thread> helpers_;
};

}  // namespace kiln::runtime
