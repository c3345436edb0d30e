#include "runtime/thread_pool.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <atomic>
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

}  // namespace
}  // namespace kiln::runtime
