#include "runtime/thread_pool.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <atomic>
#include <map>
#include <mutex>
#include <utility>
#include <vector>

namespace kiln::runtime {
namespace {

TEST(ThreadPool, DoesEachTaskOnce) {
  ThreadPool pool(4);
  for (int round = 0; round < 3000; ++round) {
    std::vector<std::atomic<int>> done(round % 70);
    pool.Run(std::ssize(done), [&](int /*thread*/, int64_t begin, int64_t end) {
      while (begin < end) ++done[begin++];
    });
    ASSERT_TRUE(std::ranges::all_of(done, [](int times) { return times == 1; }));
  }
}

TEST(ThreadPool, CoversMoreTasksThanItsQueuesCanCount) {
  constexpr int64_t kTasks = (int64_t{1} << 40) + 3;
  ThreadPool pool(3);
  std::mutex mutex;
  std::map<int64_t, int64_t> ranges;
  pool.Run(kTasks, [&](int /*thread*/, int64_t begin, int64_t end) {
    const std::scoped_lock lock(mutex);
    EXPECT_TRUE(ranges.emplace(begin, end).second);
  });
  int64_t covered = 0;
  for (const auto& [begin, end] : ranges) EXPECT_EQ(begin, std::exchange(covered, end));
  EXPECT_EQ(covered, kTasks);
}

}  // namespace
}  // namespace kiln::runtime
