#include "client/check/profile.h"

#include <gtest/gtest.h>

#include "tests/support/harness.h"

namespace kiln::tests {
namespace {

using client::Profile;

using enum ElementType;

// Enough for any input here.
constexpr std::array<int64_t, 4096> kZeros{};

TEST(Profile, CountsTheWorkOfEachLaunchAtItsSizes) {
  const Compiled model(R"(g (float[N,7] x, float[7,7] w) => (float[N,7] y) {
    p = MatMul(x, w)  a = Relu(p)  q = MatMul(a, w)  y = Relu(q) })");
  const std::vector<client::KernelProfile> profile =
      Profile(runtime::Bundle(model.path()),
              {{"x", kFloat32, {5, 7}, kZeros.data()}, {"w", kFloat32, {7, 7}, kZeros.data()}}, 1);
  ASSERT_EQ(profile.size(), 1);
  EXPECT_EQ(profile[0].launches, 2);
  EXPECT_EQ(profile[0].operations, 2 * (2 * 5 * 7 * 7 + 5 * 7));
  EXPECT_EQ(profile[0].bytes, 2 * 4 * (5 * 7 + 7 * 7 + 5 * 7));
}

TEST(Profile, CountsOnlyTheRowsThatAGatherReads) {
  const Compiled model("g (float[1000,4] t, int64[3] i) => (float[3,4] y) { y = Gather(t, i) }");
  const std::vector<client::KernelProfile> profile =
      Profile(runtime::Bundle(model.path()),
              {{"t", kFloat32, {1000, 4}, kZeros.data()}, {"i", kInt64, {3}, kZeros.data()}}, 1);
  ASSERT_EQ(profile.size(), 1);
  EXPECT_EQ(profile[0].bytes, 3 * 8 + 2 * 3 * 4 * 4);
}

TEST(Profile, CountsTasksAndSimulatesOnlyTheThreadsThatALaunchCanUse) {
  const Compiled model("g (float[N,64] x) => (float[N,64] y) { y = Softmax(x) }");
  const runtime::Bundle bundle(model.path());
  const std::vector<float> zeros(size_t{4096} * 64);
  const auto widest = [&](int64_t rows) {
    int64_t seen = 0;
    runtime::Session::Options options;
    options.task_runner = [&](int64_t tasks, int64_t width, const auto& run) {
      seen = width;
      run(0, tasks);
    };
    runtime::Session(bundle, options).Run({{{"x", kFloat32, {rows, 64}, zeros.data()}}});
    return seen;
  };
  EXPECT_EQ(widest(8), 1);
  EXPECT_GE(widest(4096), 64);

  const client::KernelProfile small =
      Profile(bundle, {{"x", kFloat32, {8, 64}, zeros.data()}}, 1, 16).at(0);
  EXPECT_EQ(small.tasks, 8);
  EXPECT_GT(small.scaled.on_one, 0);
  EXPECT_EQ(small.scaled.on_many, small.scaled.on_one);
}

TEST(SimulateLaunch, SchedulesAsThePoolDoes) {
  using client::kBarrierMicroseconds;
  using client::SimulateLaunch;
  EXPECT_EQ(SimulateLaunch(std::vector(6, 10.0), 1), 60);
  EXPECT_EQ(SimulateLaunch(std::vector(64, 10.0), 16), 40 + kBarrierMicroseconds);
  EXPECT_EQ(SimulateLaunch(std::vector(12, 10.0), 64), 10 + kBarrierMicroseconds);
  // The second thread finishes its own run, and steals the task behind the long one.
  EXPECT_EQ(SimulateLaunch(std::vector{100.0, 50.0, 1.0, 1.0}, 2), 100 + kBarrierMicroseconds);
}

}  // namespace
}  // namespace kiln::tests
