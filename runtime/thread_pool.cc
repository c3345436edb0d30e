#include "runtime/thread_pool.h"

#include <algorithm>
#include <exception>
#include <limits>
#include <span>

#include "base/error.h"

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

ThreadPool::ThreadPool(int threads) : threads_(threads), queues_(threads), width_(threads) {
  try {
    for (int thread = 1; thread < threads; ++thread)
      helpers_.emplace_back([this, thread] { Serve(thread); });
  } catch (...) {
    Stop();
    throw;
  }
}

ThreadPool::ThreadPool(int threads, ParallelFor lender)
    : threads_(threads), queues_(threads), width_(1), lender_(std::move(lender)) {}

ThreadPool::~ThreadPool() { Stop(); }

void ThreadPool::Wake(int thread) {
  std::atomic<int>& is_asleep = queues_[thread].is_asleep;
  if (is_asleep != 0 && is_asleep.exchange(0) != 0) is_asleep.notify_one();
}

void ThreadPool::Dismiss() {
  stopping_ = true;
  for (int thread = 1; thread < threads_; ++thread) Wake(thread);
}

void ThreadPool::Stop() {
  Dismiss();
  for (std::thread& helper : helpers_) helper.join();
}

// The first thread to arrive runs the body, and the others help it until it has finished. So
// nothing depends on how many of the lender's tasks run at once.
void ThreadPool::Borrow(const std::function<void()>& body) {
  std::atomic<int> arrived = 0;
  std::exception_ptr failure;
  auto arrive = [&] {
    if (const int thread = arrived++; thread > 0) return Join(thread);
    try {
      body();
    } catch (...) {
      failure = std::current_exception();
    }
    Dismiss();
  };
  stopping_ = false;
  is_borrowing_ = true;
  lender_(
      threads_, [](void* erased, size_t) { (*static_cast<decltype(arrive)*>(erased))(); }, &arrive);
  is_borrowing_ = false;
  Require(arrived > 0, "parallel_for returned without calling its task");
  if (failure) std::rethrow_exception(failure);
}

void ThreadPool::Join(int thread) {
  if (stopping_ || thread >= threads_) return;
  for (int width = width_; width <= thread && !width_.compare_exchange_weak(width, thread + 1);) {
  }
  TakeTasks(thread, width_);
  Serve(thread);
}

void ThreadPool::Share(int64_t tasks, int most, const void* work, Call call) {
  if (lender_) {
    was_needed_ = true;
    if (!is_borrowing_) return Borrow([&] { Share(tasks, most, work, call); });
  }
  if (is_busy_.test_and_set(std::memory_order_acquire)) return call(work, 0, 0, tasks);
  tasks_ = tasks;
  unit_ = tasks / std::numeric_limits<int32_t>::max() + 1;
  work_ = work;
  call_ = call;
  const int64_t units = (tasks + unit_ - 1) / unit_;
  const int width = std::min<int>(width_, most);
  for (int thread = width; thread-- > 0;) {
    const Range run{static_cast<uint32_t>(StartOfRun(units, thread, width)),
                    static_cast<uint32_t>(StartOfRun(units, thread + 1, width))};
    Queue& queue = queues_[thread];
    queue.unfinished.store(run.end - run.begin, std::memory_order_relaxed);
    queue.width.store(width, std::memory_order_relaxed);
    queue.unclaimed.store(run, std::memory_order_release);
  }
  // One fence serves all the stores. After it, a thread either sees its run or is seen asleep.
  std::atomic_thread_fence(std::memory_order_seq_cst);
  for (int thread = 1; thread < width; ++thread) Wake(thread);
  TakeTasks(0, width);
  for (const Queue& queue : std::span(queues_).first(width)) {
    for (int spins = 0; queue.unfinished > 0; spins = std::min(spins + 1, kSpinsBeforeYield))
      Relax(spins);
  }
  is_busy_.clear(std::memory_order_release);
}

// Runs what is left in the queue of `owner`.
void ThreadPool::Drain(int owner, int thread) {
  std::atomic<Range>& queue = queues_[owner].unclaimed;
  uint32_t done = 0;
  for (Range left = queue; left.begin < left.end;) {
    const auto count = static_cast<uint32_t>(ClaimOf(left.end - left.begin));
    const uint32_t first = owner == thread ? left.begin : left.end - count;
    const Range rest = owner == thread ? Range{first + count, left.end} : Range{left.begin, first};
    if (!queue.compare_exchange_weak(left, rest)) continue;
    call_(work_, thread, first * unit_, std::min((first + count) * unit_, tasks_));
    done += count;
    left = queue;
  }
  if (done > 0) queues_[owner].unfinished -= done;
}

bool ThreadPool::HasOwnWork(int thread) const {
  const Range own = queues_[thread].unclaimed;
  return own.begin < own.end;
}

void ThreadPool::TakeTasks(int thread, int width) {
  for (int step = 0; step < width; ++step) Drain((thread + step) % width, thread);
}

// An idle helper looks only at its own queue, so that its spinning slows no other thread.
void ThreadPool::Serve(int thread) {
  for (int spins = 0; !stopping_;) {
    if (HasOwnWork(thread)) {
      TakeTasks(thread, queues_[thread].width.load(std::memory_order_relaxed));
      spins = 0;
    } else if (++spins < kSpinsBeforeSleep) {
      Relax(spins);
    } else {
      std::atomic<int>& is_asleep = queues_[thread].is_asleep;
      is_asleep = 1;
      if (!HasOwnWork(thread) && !stopping_) is_asleep.wait(1);
      is_asleep = 0;
      spins = 0;
    }
  }
}

}  // namespace kiln::runtime
