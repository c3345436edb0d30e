#include <gmock/gmock.h>

#include <set>

#include "base/text.h"
#include "tests/support/cuda/fragments.h"
#include "tests/support/cuda/launch.h"

namespace kiln::emulator {
namespace {

using testing::HasSubstr;

// A layout of CUTLASS's CuTe: extents and strides of the digits of a number, lowest first.
int Apply(const std::vector<std::pair<int, int>>& layout, int number) {
  int result = 0;
  for (const auto& [extent, stride] : layout) {
    result += number % extent * stride;
    number /= extent;
  }
  return result;
}

// The numbers are those of CUTLASS's cute/atom/mma_traits_sm80.hpp, which map a lane and an element
// to an offset in a column-major M x K, N x K or M x N matrix.
TEST(Fragments, AgreeWithCutlass) {
  struct Traits {
    int per_word;
    std::vector<std::pair<int, int>> a;
    std::vector<std::pair<int, int>> b;
  };
  for (const Traits& traits : {
           Traits{1, {{4, 16}, {8, 1}, {2, 8}, {2, 64}}, {{4, 8}, {8, 1}, {2, 32}}},
           Traits{
               2, {{4, 32}, {8, 1}, {2, 16}, {2, 8}, {2, 128}}, {{4, 16}, {8, 1}, {2, 8}, {2, 64}}},
           Traits{4,
                  {{4, 64}, {8, 1}, {4, 16}, {2, 8}, {2, 256}},
                  {{4, 32}, {8, 1}, {4, 8}, {2, 128}}},
       }) {
    for (int i = 0; i < 32 * 4 * traits.per_word; ++i) {
      const Place a = PlaceInA(i % 32, i / 32, traits.per_word);
      EXPECT_EQ(a.row + 16 * a.column, Apply(traits.a, i));
    }
    for (int i = 0; i < 32 * 2 * traits.per_word; ++i) {
      const Place b = PlaceInB(i % 32, i / 32, traits.per_word);
      EXPECT_EQ(b.column + 8 * b.row, Apply(traits.b, i));
    }
  }
  for (int i = 0; i < 32 * 4; ++i) {
    const Place c = PlaceInC(i % 32, i / 32);
    EXPECT_EQ(c.row + 16 * c.column, Apply({{4, 32}, {8, 1}, {2, 16}, {2, 8}}, i));
  }
}

// Those of cute/atom/copy_traits_sm75.hpp map a lane and a bit to a bit of the 32 rows.
TEST(Fragments, OfLdmatrixAgreeWithCutlass) {
  for (int i = 0; i < 32 * 8; ++i) {
    const int first_bit = i % 32 + 32 * 16 * (i / 32);
    const Place plain = PlaceInMatrices(i % 32, i / 32, false);
    EXPECT_EQ(128 * plain.row + 16 * plain.column,
              Apply({{32, 32}, {32, 1}, {4, 1024}}, first_bit));
    const Place turned = PlaceInMatrices(i % 32, i / 32, true);
    EXPECT_EQ(128 * turned.row + 16 * turned.column,
              Apply({{4, 256}, {8, 16}, {16, 1}, {2, 128}, {4, 1024}}, first_bit));
  }
}

class Emulator : public testing::Test {
 protected:
  // In 64 threads. %own and %next are the chunks of shared memory of this thread and its neighbour,
  // and %out is its chunk of global memory.
  std::string FaultOf(const std::string& body, size_t global_bytes = 1024) {
    const std::string ir = Cat(R"(
        @kiln_shared = external addrspace(3) global [0 x i8]
        @kiln_zeros = addrspace(1) constant [128 x i8] zeroinitializer
        define ptx_kernel void @k(ptr addrspace(1) %memory) "nvvm.reqntid"="64" {
          %t = call i32 @llvm.nvvm.read.ptx.sreg.tid.x()
          %u = xor i32 %t, 1
          %own = getelementptr i128, ptr addrspace(3) @kiln_shared, i32 %t
          %next = getelementptr i128, ptr addrspace(3) @kiln_shared, i32 %u
          %out = getelementptr i128, ptr addrspace(1) %memory, i32 %t
        )",
                               body, "\nret void }");
    address_ = memory_.Allocate(global_bytes);
    try {
      Launch(Translate(ir, "k"), 1, 1024, {&address_, 1}, memory_);
    } catch (const Fault& fault) {
      return fault.what();
    }
    return "none";
  }

  static constexpr const char* kWrite = "store i32 %t, ptr addrspace(3) %own\n";
  static constexpr const char* kRead = "%v = load i32, ptr addrspace(3) %next\n";
  static constexpr const char* kBarrier =
      "call void @llvm.nvvm.barrier.cta.sync.aligned.all(i32 0)\n";

  GlobalMemory memory_;
  uint64_t address_ = 0;
};

TEST_F(Emulator, FindsMissingBarriers) {
  EXPECT_EQ(FaultOf(Cat(kWrite, kBarrier, kRead, "store i32 %v, ptr addrspace(1) %out")), "none");
  EXPECT_EQ(*memory_.At(address_ + 160, 1), 11);
  EXPECT_THAT(FaultOf(Cat(kWrite, kRead)), HasSubstr("races"));
  EXPECT_THAT(FaultOf(Cat(kWrite, kBarrier, kRead, kWrite)), HasSubstr("races"));
}

TEST_F(Emulator, FindsCopiesThatAreNotWaitedFor) {
  const std::string copy =
      "call void @llvm.nvvm.cp.async.cg.shared.global.16.s(ptr addrspace(3) %own, ptr addrspace(1) "
      "%out, i32 16)\n"
      "call void @llvm.nvvm.cp.async.commit.group()\n";
  const auto wait = [](int left) {
    return Cat("call void @llvm.nvvm.cp.async.wait.group(i32 ", left, ")\n");
  };
  EXPECT_EQ(FaultOf(Cat(copy, wait(0), kBarrier, kRead)), "none");
  EXPECT_THAT(FaultOf(Cat(copy, wait(1), kBarrier, kRead)), HasSubstr("races"));
  EXPECT_THAT(FaultOf(Cat(copy, kBarrier, wait(0), kRead)), HasSubstr("races"));
}

TEST_F(Emulator, FindsStrayAccesses) {
  EXPECT_THAT(FaultOf("store i32 0, ptr addrspace(1) %out", 1011),
              HasSubstr("thread 63: 4 bytes at offset 1008"));
  EXPECT_THAT(FaultOf("store i32 0, ptr addrspace(1) %out, align 32"), HasSubstr("not aligned"));
  EXPECT_THAT(FaultOf("store i256 0, ptr addrspace(3) getelementptr (i8, ptr addrspace(3) "
                      "@kiln_shared, i32 1008)"),
              HasSubstr("outside the 1024 bytes of shared memory"));
}

TEST_F(Emulator, FindsThreadsThatDoNotMeet) {
  const auto by_half_a_warp = [](const std::string& call) {
    return Cat("%low = icmp ult i32 %t, 16\n br i1 %low, label %yes, label %no\n yes:\n", call,
               "br label %no\n no:");
  };
  const auto shuffle = [](int members) {
    return Cat("%s = call i32 @llvm.nvvm.shfl.sync.bfly.i32(i32 ", members,
               ", i32 %t, i32 1, i32 31)\n");
  };
  EXPECT_EQ(FaultOf(by_half_a_warp(shuffle(0xFFFF))), "none");
  EXPECT_THAT(FaultOf(by_half_a_warp(shuffle(-1))), HasSubstr("never come"));
  EXPECT_THAT(FaultOf(by_half_a_warp(kBarrier)), HasSubstr("never come"));
}

TEST_F(Emulator, VariesTheOrderOfThreads) {
  std::set<int> last;
  for (int i = 0; i < 20; ++i) {
    FaultOf("store i32 %t, ptr addrspace(1) %memory");
    last.insert(*memory_.At(address_, 1));
  }
  EXPECT_GT(last.size(), 2);
}

}  // namespace
}  // namespace kiln::emulator
