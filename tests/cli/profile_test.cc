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

}  // namespace
}  // namespace kiln::tests
