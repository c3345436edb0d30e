#include "runtime/thread_pool.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <latch>
#include <map>
#include <mutex>
#include <stdexcept>
#include <thread>
#include <utility>
#include <vector>

namespace kiln::runtime {
namespace {

TEST(ThreadPool, DoesEachTaskOnce) {
  ThreadPool pool(4);
  for (int round = 0; round < 3000; ++round) {
    std::vector<std::atomic<int>> done(round % 70);
    pool.Run(std::ssize(done), 1 + round % 5, [&](int /*thread*/, int64_t begin, int64_t end) {
      while (begin < end) ++done[begin++];
    });
    ASSERT_TRUE(std::ranges::all_of(done, [](int times) { return times == 1; }));
  }
}

TEST(ThreadPool, LeavesAloneTheThreadsThatAreNotWanted) {
  ThreadPool pool(8);
  std::atomic<int> highest = 0;
  for (int round = 0; round < 500; ++round) {
    pool.Run(100, 3, [&](int thread, int64_t, int64_t) {
      if (thread > 2) highest = thread;
    });
  }
  EXPECT_EQ(highest, 0);
}

// Each task waits for all the others, so this ends only if every wanted thread wakes.
TEST(ThreadPool, WakesEachSleepingThreadThatIsWanted) {
  ThreadPool pool(4);
  for (const int wanted : {2, 4, 3}) {
    std::this_thread::sleep_for(std::chrono::milliseconds(50));
    std::latch all(wanted);
    std::atomic<int> threads = 0;
    pool.Run(wanted, wanted, [&](int thread, int64_t, int64_t) {
      threads |= 1 << thread;
      all.arrive_and_wait();
    });
    EXPECT_EQ(threads, (1 << wanted) - 1);
  }
}

TEST(ThreadPool, CoversMoreTasksThanItsQueuesCanCount) {
  constexpr int64_t kTasks = (int64_t{1} << 40) + 3;
  ThreadPool pool(3);
  std::mutex mutex;
  std::map<int64_t, int64_t> ranges;
  pool.Run(kTasks, 3, [&](int /*thread*/, int64_t begin, int64_t end) {
    const std::scoped_lock lock(mutex);
    EXPECT_TRUE(ranges.emplace(begin, end).second);
  });
  int64_t covered = 0;
  for (const auto& [begin, end] : ranges) EXPECT_EQ(begin, std::exchange(covered, end));
  EXPECT_EQ(covered, kTasks);
}

// Runs some kernels, and expects that each task is done once and that no thread's number is in use
// twice at a time.
void ExpectWholeKernels(ThreadPool& pool, int round) {
  std::vector<std::atomic_flag> in_use(pool.size());
  for (int kernel = 0; kernel < round % 4; ++kernel) {
    std::vector<std::atomic<int>> done((round + 31 * kernel) % 70);
    pool.Run(std::ssize(done), 1 + (round + kernel) % 5,
             [&](int thread, int64_t begin, int64_t end) {
               EXPECT_FALSE(in_use.at(thread).test_and_set());
               while (begin < end) ++done[begin++];
               in_use[thread].clear();
             });
    EXPECT_TRUE(std::ranges::all_of(done, [](int times) { return times == 1; }));
  }
}

TEST(ThreadPool, ServesSeveralCallersAtOnce) {
  ThreadPool pool(3);
  std::vector<std::jthread> callers(3);
  for (std::jthread& caller : callers) {
    caller = std::jthread([&] {
      for (int round = 0; round < 2000; ++round) ExpectWholeKernels(pool, round);
    });
  }
}

TEST(ThreadPool, WorksWithHoweverManyThreadsItIsLent) {
  size_t lent = 0;
  ThreadPool pool(4, [&](size_t count, void (*task)(void*, size_t), void* argument) {
    std::atomic<size_t> next = 0;
    std::vector<std::jthread> threads(lent);
    for (std::jthread& thread : threads) {
      thread = std::jthread([&] {
        for (size_t i = next++; i < count; i = next++) task(argument, i);
      });
    }
  });
  for (int round = 0; round < 600; ++round) {
    lent = 1 + round % 5;
    pool.Hold([&] { ExpectWholeKernels(pool, round); });
  }
  EXPECT_THROW(pool.Hold([] { throw std::range_error(""); }), std::range_error);
}

TEST(ThreadPool, BorrowsOnceForManyKernelsAndNotAtAllForSerialOnes) {
  int borrowed = 0;
  ThreadPool pool(2, [&](size_t count, void (*task)(void*, size_t), void* argument) {
    ++borrowed;
    for (size_t i = 0; i < count; ++i) task(argument, i);
  });
  const auto borrowings = [&](int64_t tasks) {
    borrowed = 0;
    pool.Hold([&] {
      for (int kernel = 0; kernel < 5; ++kernel)
        pool.Run(tasks, tasks, [](int, int64_t, int64_t) {});
    });
    return borrowed;
  };
  EXPECT_EQ((std::vector{borrowings(8), borrowings(8), borrowings(1), borrowings(1), borrowings(8),
                         borrowings(8)}),
            (std::vector{1, 1, 1, 0, 5, 1}));
}

}  // namespace
}  // namespace kiln::runtime
