#include <gmock/gmock.h>

#include <algorithm>
#include <array>
#include <thread>

#include "artifacts/bundle/bundle_writer.h"
#include "base/atomic_file.h"
#include "base/message.h"
#include "protocol/bundle/describe.h"
#include "runtime/cpu.h"
#include "runtime/kiln_runtime.h"
#include "tests/support/harness.h"

namespace kiln::tests {
namespace {

using runtime::Bundle;
using testing::HasSubstr;

class CApi : public testing::Test {
 protected:
  CApi() {
    EXPECT_EQ(kiln_bundle_open(model_.path().c_str(), 0, &bundle_), KILN_OK);
    EXPECT_EQ(kiln_session_create(bundle_, 2, &session_), KILN_OK);
  }
  ~CApi() override {
    kiln_bundle_close(bundle_);
    kiln_session_destroy(session_);
  }

  std::string RefusalOf(const KilnTensor& input) {
    EXPECT_EQ(kiln_session_run(session_, &input, 1, &outputs_), KILN_INVALID_INPUT);
    return kiln_last_error();
  }

  Compiled model_{
      "g (float[N,2] x) => (float[N,2] y) <float[2,2] w = {1, 1, 1, 0}> { y = MatMul(x, w) }"};
  KilnBundle* bundle_ = nullptr;
  KilnSession* session_ = nullptr;
  const KilnTensor* outputs_ = nullptr;
  std::array<float, 2> data_ = {1, 1};
  std::array<int64_t, 2> shape_ = {1, 2};
};

TEST_F(CApi, DescribesThePorts) {
  size_t count = 0;
  const KilnTensor* inputs = kiln_bundle_inputs(bundle_, &count);
  ASSERT_EQ(count, 1);
  EXPECT_EQ(Cat(inputs->name, " ", inputs->type, " ", Join(std::span(inputs->shape, inputs->rank))),
            "x 1 -1, 2");
  EXPECT_STREQ(kiln_bundle_dimension(bundle_, inputs, 0), "N");
  EXPECT_STREQ(kiln_bundle_dimension(bundle_, kiln_bundle_outputs(bundle_, &count), 1), "2");
  EXPECT_EQ(kiln_bundle_dimension(bundle_, inputs, 2), nullptr);
  EXPECT_THAT(kiln_bundle_target(bundle_), testing::StartsWith("x86-64"));
}

TEST_F(CApi, KeptOutputsOutliveLaterRunsAndTheSession) {
  KilnOutputs* kept = nullptr;
  EXPECT_EQ(kiln_session_keep_outputs(session_, &kept), KILN_INVALID_INPUT);
  const KilnTensor input = {"x", KILN_FLOAT32, 2, shape_.data(), data_.data()};
  ASSERT_EQ(kiln_session_run(session_, &input, 1, &outputs_), KILN_OK);
  const std::span first(static_cast<const float*>(outputs_[0].data), 2);
  ASSERT_EQ(kiln_session_keep_outputs(session_, &kept), KILN_OK);
  data_ = {5, 7};
  ASSERT_EQ(kiln_session_run(session_, &input, 1, &outputs_), KILN_OK);
  EXPECT_EQ(Join(std::span(static_cast<const float*>(outputs_[0].data), 2)), "12, 5");
  kiln_session_destroy(std::exchange(session_, nullptr));
  EXPECT_EQ(Join(first), "2, 1");
  kiln_outputs_free(kept);
}

TEST_F(CApi, AnOutputMayBeTheNextInput) {
  KilnTensor input = {"x", KILN_FLOAT32, 2, shape_.data(), data_.data()};
  for (int step = 0; step < 5; ++step) {
    ASSERT_EQ(kiln_session_run(session_, &input, 1, &outputs_), KILN_OK);
    input.data = outputs_[0].data;
  }
  EXPECT_EQ(Join(std::span(static_cast<const float*>(input.data), 2)), "13, 8");
}

TEST_F(CApi, RefusesAWrongInputByName) {
  EXPECT_EQ(RefusalOf({"z", KILN_FLOAT32, 2, shape_.data(), data_.data()}),
            "there is no input 'z'; the inputs are x");
  EXPECT_EQ(RefusalOf({"x", KILN_INT32, 2, shape_.data(), data_.data()}),
            "input 'x' must be float32, not int32");
  EXPECT_THAT(RefusalOf({"x", KILN_FLOAT32, 1, shape_.data(), data_.data()}),
              HasSubstr("input 'x' must have the shape [N, 2]"));
  EXPECT_EQ(RefusalOf({"x", KILN_FLOAT32, 2, shape_.data(), nullptr}), "input 'x' has no data");
}

TEST_F(CApi, RefusesABundleWithAnyByteChangedOrMissing) {
  const std::string whole(MappedFile(model_.path()).bytes());
  const std::filesystem::path path = FreshFolder() / "damaged.kiln";
  for (size_t at = 0; at < whole.size(); at += 7) {
    std::string flipped = whole;
    flipped[at] ^= 1;
    for (const std::string& damaged : {flipped, whole.substr(0, at)}) {
      WriteFile(path, damaged);
      KilnBundle* opened = nullptr;
      ASSERT_NE(kiln_bundle_open(path.c_str(), 0, &opened), KILN_OK) << at;
      ASSERT_THAT(kiln_last_error(), HasSubstr("damaged.kiln: "));
    }
  }
}

TEST(Bundle, IsRefusedIfAFewBytesStandForAVastList) {
  Draft<schema::Manifest> manifest;
  manifest->initBundle().initKernels(100'000);
  manifest->setCode(AsData("code"));
  const std::filesystem::path path = FreshFolder() / "vast.kiln";
  artifacts::WriteBundle(*manifest, {}, path);
  ASSERT_LT(std::filesystem::file_size(path), 1000);
  EXPECT_THAT(ErrorOf([&] { const Bundle bundle(path); }), HasSubstr("malformed message"));
}

TEST(LaunchPlan, IsRefusedWhereAnIndexLeadsNowhere) {
  Draft<schema::Bundle> bundle;
  const auto error = [&] { return ErrorOf([&] { protocol::DescribeLaunchPlan(*bundle); }); };
  schema::Launch::Builder launch = bundle->initProgram().initSteps(1)[0].initLaunch();
  EXPECT_EQ(error(), "the launch plan has no kernel 0");
  launch.initDimensions(1);
  EXPECT_EQ(error(), "the launch plan has no expression 0");
  bundle->getProgram().initExpressions(1)[0].setOp(schema::Expression::Op::SYMBOL);
  EXPECT_EQ(error(), "the launch plan has no symbol 0");
}

TEST(Cpu, NamesTheFeaturesThatItLacks) {
  Draft<schema::Target> target;
  target->setName("x86-64-v9");
  Fill(target->initFeatures(2), std::array{"sse4.2", "avx2048"});
  EXPECT_EQ(ErrorOf([&] { runtime::RequireCpuFor(*target); }),
            "the bundle is for x86-64-v9, and this CPU lacks avx2048");
}

TEST(MemoryPlan, AChainTakesTwoSlotsAndItsOutputAThird) {
  const Compiled model(
      "g (float[9] x) => (float[9] y) { a = Neg(x)  b = Abs(a)  c = Neg(b)  d = Abs(c)  y = Neg(d) "
      "}",
      {.options = {.fuse = false}});
  EXPECT_EQ(model.groups(), 5);
  EXPECT_EQ(Bundle(model.path()).description().getProgram().getSlots(), 3);
}

}  // namespace

}  // namespace kiln::tests
