#include "runtime/thread_pool.h"

#include <algorithm>
#include <limits>

namespace kiln::runtime {
namespace {

// Threads spin before they sleep, because kernels follow one another within microseconds, far
// sooner than a sleeping thread wakes.
constexpr int kSpinsBeforeYield = 512;
constexpr int kSpinsBeforeSleep = 4096;

void Relax(int spins) {
  if (spins >= kSpinsBeforeYield) return std::this_thread::yield();
#ifdef __aarch64__
  asm volatile("yield");
#else
  __builtin_ia32_pause();
#endif
}

}  // namespace

ThreadPool::ThreadPool(int threads) : threads_(threads), queues_(threads) {
  try {
    for (int thread = 1; thread < threads; ++thread)
      helpers_.emplace_back([this, thread] { Serve(thread); });
  } catch (...) {
    Stop();
    throw;
  }
}

ThreadPool::~ThreadPool() { Stop(); }

void ThreadPool::Stop() {
  stopping_ = true;
  ++alarm_;
  alarm_.notify_all();
  for (std::thread& helper : helpers_) helper.join();
}

void ThreadPool::Share(int64_t tasks, const void* work, Call call) {
  tasks_ = tasks;
  unit_ = tasks / std::numeric_limits<int32_t>::max() + 1;
  work_ = work;
  call_ = call;
  const int64_t units = (tasks + unit_ - 1) / unit_;
  unfinished_.store(units, std::memory_order_relaxed);
  const auto start_of = [&](int thread) {
    return static_cast<uint32_t>((units * thread + threads_ - 1) / threads_);
  };
  for (int thread = threads_; thread-- > 0;)
    queues_[thread].unclaimed = Range{start_of(thread), start_of(thread + 1)};
  if (sleepers_ > 0) {
    ++alarm_;
    alarm_.notify_all();
  }
  TakeTasks(0);
  for (int spins = 0; unfinished_ > 0; spins = std::min(spins + 1, kSpinsBeforeYield)) Relax(spins);
}

// Runs what is left in the queue of `owner`. Claims shrink as the work runs out, so that threads
// finish together.
void ThreadPool::Drain(int owner, int thread) {
  std::atomic<Range>& queue = queues_[owner].unclaimed;
  int64_t done = 0;
  for (Range left = queue; left.begin < left.end;) {
    const uint32_t count = std::max<uint32_t>((left.end - left.begin) / 3, 1);
    const uint32_t first = owner == thread ? left.begin : left.end - count;
    const Range rest = owner == thread ? Range{first + count, left.end} : Range{left.begin, first};
    if (!queue.compare_exchange_weak(left, rest)) continue;
    call_(work_, thread, first * unit_, std::min((first + count) * unit_, tasks_));
    done += count;
    left = queue;
  }
  if (done > 0) unfinished_ -= done;
}

bool ThreadPool::HasOwnWork(int thread) const {
  const Range own = queues_[thread].unclaimed;
  return own.begin < own.end;
}

// Returns whether there was work to start with. An idle helper looks only at its own queue, so that
// its spinning slows no other thread.
bool ThreadPool::TakeTasks(int thread) {
  if (thread > 0 && !HasOwnWork(thread)) return false;
  for (int step = 0; step < threads_; ++step) Drain((thread + step) % threads_, thread);
  return true;
}

void ThreadPool::Serve(int thread) {
  for (int spins = 0; !stopping_;) {
    if (TakeTasks(thread)) {
      spins = 0;
    } else if (++spins < kSpinsBeforeSleep) {
      Relax(spins);
    } else {
      const int alarm = alarm_;
      ++sleepers_;
      if (!HasOwnWork(thread) && !stopping_) alarm_.wait(alarm);
      --sleepers_;
      spins = 0;
    }
  }
}

}  // namespace kiln::runtime
