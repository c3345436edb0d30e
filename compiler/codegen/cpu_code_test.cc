#include <gmock/gmock.h>

#include "base/error.h"
#include "compiler/codegen/generate.h"
#include "compiler/loop/kernel_text.h"

namespace kiln::compiler {
namespace {

using testing::AllOf;
using testing::ContainsRegex;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::Not;
using testing::Property;
using testing::StartsWith;
using testing::Throws;

MachineCode Generated(const std::string& kernel, const std::string& target = "x86-64-v3") {
  return GenerateCode(ParseKernel(kernel), TargetNamed(target), true);
}

// Returns a kernel that stores `value`, a function of %x and %y, in one vector of `lanes` lanes.
std::string Map(const std::string& value, int lanes = 8, const std::string& from = "float32",
                const std::string& to = "float32") {
  return Cat("kernel() { input x : ", from, "[", lanes, "]  input y : ", from, "[", lanes,
             "]  output out : ", to, "[", lanes, "]  stage { for i < ", lanes,
             " as vector  %x = load x[i]  %y = load y[i]  %r = ", value,
             "  store out[i] copy %r } }");
}

TEST(CpuLoops, AVectorLoopBecomesOneInstructionOfTheTarget) {
  EXPECT_THAT(
      Generated(Map("add(%x, %y)")).llvm_ir,
      AllOf(HasSubstr("load <8 x float>"), HasSubstr("fadd <8 x float>"),
            HasSubstr("store <8 x float>"), Not(HasSubstr("masked")), Not(HasSubstr(" br "))));
  EXPECT_THAT(Generated(Map("add(%x, %y)", 4), "x86-64-v2").assembly,
              ContainsRegex("\taddps\t[^\n]*%xmm"));
  EXPECT_THAT(Generated(Map("add(%x, %y)", 8), "x86-64-v3").assembly,
              ContainsRegex("vaddps\t[^\n]*%ymm"));
  EXPECT_THAT(Generated(Map("add(%x, %y)", 16), "x86-64-v4").assembly,
              ContainsRegex("vaddps\t[^\n]*%zmm"));
  EXPECT_THAT(Generated(Map("add(%x, %y)", 4), "aarch64").assembly,
              ContainsRegex("fadd\tv[0-9]+\\.4s"));
}

constexpr const char* kOpenCopy = R"(
  kernel($0) {
    input x : float32[$0]
    output out : float32[$0]
    stage {
      for task < (($0 + 7) / 8) as parallel
      for lane < 8 as vector
      where (task*8 + lane < $0)
      %x = load x[task*8 + lane]
      store out[task*8 + lane] copy %x
    }
  })";

TEST(CpuLoops, TheParallelLoopRunsOverTheCallersRange) {
  EXPECT_THAT(Generated(kOpenCopy).llvm_ir,
              AllOf(HasSubstr("@kernel(ptr %0, ptr %1, ptr %2, i64 %3, i64 %4, ptr %5)"),
                    HasSubstr("%task = phi i64 [ %3, %entry ]"),
                    ContainsRegex("icmp ne i64 %[0-9]+, %4\n")));
}

TEST(CpuLoops, WholeVectorsAvoidTheMaskOnlyWhereMasksAreSlow) {
  const auto masks = AllOf(HasSubstr("@llvm.masked.load"), HasSubstr("@llvm.masked.store"));
  const std::string short_copy = R"(
    kernel() {
      input x : float32[21]
      output out : float32[21]
      stage {
        for i < 3  for lane < 8 as vector
        where (i*8 + lane < 21)
        %x = load x[i*8 + lane]
        store out[i*8 + lane] copy %x
      }
    })";
  EXPECT_THAT(Generated(short_copy, "x86-64-v3").llvm_ir,
              AllOf(masks, HasSubstr("store <8 x float>")));
  EXPECT_THAT(Generated(short_copy, "x86-64-v4").llvm_ir,
              AllOf(masks, Not(HasSubstr("store <8 x float>"))));
}

TEST(CpuLoops, TheInteriorOfAnOpenLoopHasNoMask) {
  for (const char* target : {"x86-64-v3", "x86-64-v4"}) {
    EXPECT_THAT(Generated(kOpenCopy, target).llvm_ir,
                AllOf(HasSubstr("@llvm.masked.store"), HasSubstr("store <8 x float>")));
  }
}

// LLVM's x86 back end would store the whole int32 of the last lane, past the end of the output.
TEST(CpuMemory, AStoreOfOneKnownLaneIsNotMasked) {
  const std::string kernel = R"(
    kernel() {
      input x : int32[16]
      output out : int8[1]
      stage { for i < 16 as vector  %x = load x[i]  %r = cast int8(%x)  store out[i] copy %r }
    })";
  EXPECT_THAT(Generated(kernel, "x86-64-v4").llvm_ir,
              AllOf(HasSubstr("store i8 "), Not(HasSubstr("call void @llvm.masked.store"))));
}

TEST(CpuMemory, ALoadThatMayBeOutsideItsBufferReadsThePageOfZeros) {
  const auto loading = [](const std::string& index) {
    return Generated(Cat("kernel() { input x : float32[9]  output out : float32[8]",
                         "  stage { for i < 8  %x = load x[", index, "]  store out[i] copy %x } }"))
        .llvm_ir;
  };
  EXPECT_THAT(loading("i + 2"), ContainsRegex("select i1 [^\n]*, ptr %zeros"));
  EXPECT_THAT(loading("i + 1"), Not(HasSubstr("select")));
}

TEST(CpuMemory, AnIndexFromDataIsClampedAndGathered) {
  EXPECT_THAT(Generated(R"(
    kernel() {
      input table : float32[100]
      input places : int64[8]
      output out : float32[8]
      stage {
        for i < 8 as vector
        %place = load places[i]
        %entry = load table[g]
        %r = let g < 100 (%place, %entry)
        store out[i] copy %r
      }
    })")
                  .llvm_ir,
              AllOf(ContainsRegex(R"(@llvm.umin.v8i64\(.*splat \(i64 99\))"),
                    HasSubstr("@llvm.masked.gather.v8f32")));
}

TEST(CpuMemory, OnlyLargeOrOpenTemporariesTakeScratchMemory) {
  const auto scratch_for = [](const std::string& size) {
    const std::string kernel = R"(
      kernel($0) {
        input x : float32[16]
        output out : float32[16]
        local t : float32[)" + size +
                               R"(]
        stage { for i < 16  %x = load x[i]  store t[i] copy %x }
        stage { for j < 16  %t = load t[j]  store out[j] copy %t }
      })";
    return Generated(kernel).scratch_bytes;
  };
  EXPECT_EQ(scratch_for("16"), 0);
  // Sizes are rounded up to whole cache lines.
  EXPECT_EQ(scratch_for("1000"), 4032);
  EXPECT_EQ(Substitute(scratch_for("$0"), {{"$0", 17}}), 128);
}

TEST(CpuMath, AProductAndASumAreFusedOnlyInAReduction) {
  EXPECT_THAT(Generated(Map("mul(%x, %y)  %r = add(%r, %y)")).assembly,
              AllOf(HasSubstr("vmulps"), HasSubstr("vaddps"), Not(HasSubstr("vfmadd"))));
  const MachineCode reduction = Generated(R"(
    kernel() {
      input x : float32[64]
      input y : float32[64, 8]
      output out : float32[8]
      local sum : float32[8]
      stage {
        reduce k < 64
        for i < 8 as vector
        %zero = constant float32 0
        %x = load x[k]
        %y = load y[k, i]
        %product = mul(%x, %y)
        store sum[i] add %product from %zero
      }
      stage { for j < 8 as vector  %sum = load sum[j]  store out[j] copy %sum }
    })");
  EXPECT_THAT(reduction.assembly, HasSubstr("vfmadd"));
  // The accumulator stays in a register.
  EXPECT_THAT(reduction.llvm_ir, AllOf(HasSubstr("phi <8 x float>"), Not(HasSubstr("alloca"))));
}

TEST(CpuMath, CodeRefersToNoLibraryByName) {
  EXPECT_THAT(Generated(Map("exp(%x)")).assembly, Not(HasSubstr("call")));
  EXPECT_THAT(Generated(Map("sin(%x)")).assembly,
              AllOf(HasSubstr("callq\t*"), Not(ContainsRegex("callq\t[^*]"))));
}

TEST(CpuMath, IntegerDivisionCannotTrapAndCastsSaturate) {
  EXPECT_THAT(Generated(Map("div(%x, %y)", 1, "int32", "int32")).llvm_ir,
              ContainsRegex("icmp eq i32 %[0-9]+, 0.*icmp eq i32 %[0-9]+, -1.*select i1 %[0-9]+, "
                            "i32 1, .*sdiv i32"));
  EXPECT_THAT(Generated(Map("cast int64(%x)", 1, "float32", "int64")).llvm_ir,
              AllOf(HasSubstr("fptosi float"), HasSubstr("i64 9223372036854775807")));
  EXPECT_THAT(Generated(Map("cast uint64(%x)", 1, "float32", "uint64")).llvm_ir,
              HasSubstr("@llvm.fptoui.sat.i64.f32"));
}

// Returns a product of bytes whose loops suit both the instruction "dot" and "tiles".
std::string ByteProduct(const std::string& instruction) {
  return R"(
    kernel() {
      input a : uint8[16, 8]
      weight b : int8[2, 2, 16, 4]
      output out : int32[16, 2, 16]
      local sum : int32[16, 2, 16]
      stage instruction ")" +
         instruction + R"(" {
        reduce word < 2
        reduce byte < 4 as unrolled
        for row < 16
        for half < 2
        for lane < 16 as vector
        %zero = constant int32 0
        %a = load a[row, word*4 + byte]
        %b = load b[word, half, lane, byte]
        %left = cast int32(%a)
        %right = cast int32(%b)
        %product = mul(%left, %right)
        store sum[row, half, lane] add %product from %zero
      }
      stage {
        for i < 16  for j < 2  for k < 16 as vector
        %sum = load sum[i, j, k]
        store out[i, j, k] copy %sum
      }
    })";
}

TEST(CpuProducts, DotIsNativeWhereTheTargetHasItAndNeverSaturatesElsewhere) {
  EXPECT_THAT(Generated(ByteProduct("dot"), "x86-64-v4-vnni").assembly, HasSubstr("vpdpbusd"));
  EXPECT_THAT(
      Generated(ByteProduct("dot"), "x86-64-v4").assembly,
      AllOf(HasSubstr("vpmaddwd"), Not(HasSubstr("vpdpbusd")), Not(HasSubstr("pmaddubsw"))));
}

TEST(CpuProducts, TilesAreConfiguredUsedAndReleased) {
  EXPECT_THAT(Generated(ByteProduct("tiles"), "x86-64-v4-amx").assembly,
              ContainsRegex("ldtilecfg.*tilezero.*tileloadd.*tdpbusd.*tilestored.*tilerelease"));
}

TEST(CpuProducts, TilesAreUnsupportedOnATargetWithoutThem) {
  EXPECT_THAT([] { Generated(ByteProduct("tiles"), "x86-64-v4"); },
              Throws<Error>(AllOf(Property(&Error::kind, ErrorKind::kUnsupported),
                                  Property(&Error::what, HasSubstr("no instruction for tiles")))));
}

TEST(CpuCode, DependsNeitherOnListingsNorOnEarlierKernels) {
  for (const Target& target : AllTargets()) {
    if (target.is_gpu()) continue;
    SCOPED_TRACE(target.name);
    const MachineCode first = GenerateCode(ParseKernel(kOpenCopy), target);
    EXPECT_THAT(first.object, StartsWith("\177ELF"));
    EXPECT_THAT(first.llvm_ir + first.assembly, IsEmpty());
    GenerateCode(ParseKernel(Map("sin(%x)")), target);
    EXPECT_EQ(GenerateCode(ParseKernel(kOpenCopy), target, true).object, first.object);
  }
}

}  // namespace
}  // namespace kiln::compiler
