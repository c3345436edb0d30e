#include "runtime/thread_pool.h"

#include <algorithm>

namespace kiln::runtime {
namespace {

// Threads spin before they sleep, because kernels follow one another within microseconds, far
// sooner than a sleeping thread wakes.
constexpr int kSpinsBeforeYield = 64;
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

ThreadPool::ThreadPool(int threads) : threads_(threads) {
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
  work_ = work;
  call_ = call;
  unfinished_ = tasks;
  unclaimed_ = tasks;
  ++alarm_;
  alarm_.notify_all();
  TakeTasks(0);
  for (int spins = 0; unfinished_ > 0; spins = std::min(spins + 1, kSpinsBeforeYield)) Relax(spins);
}

// Claims and runs tasks until none is left, and returns whether it ran any. Claims shrink as the
// work runs out, so that threads finish together.
bool ThreadPool::TakeTasks(int thread) {
  bool worked = false;
  for (int64_t left = unclaimed_; left > 0;) {
    const int64_t count = std::max<int64_t>(left / (int64_t{2} * threads_), 1);
    if (!unclaimed_.compare_exchange_weak(left, left - count)) continue;
    call_(work_, thread, tasks_ - left, tasks_ - left + count);
    unfinished_ -= count;
    left = unclaimed_;
    worked = true;
  }
  return worked;
}

void ThreadPool::Serve(int thread) {
  for (int spins = 0;;) {
    const int alarm = alarm_;
    if (stopping_) return;
    if (TakeTasks(thread)) {
      spins = 0;
    } else if (++spins < kSpinsBeforeSleep) {
      Relax(spins);
    } else {
      alarm_.wait(alarm);
      spins = 0;
    }
  }
}

}  // namespace kiln::runtime
