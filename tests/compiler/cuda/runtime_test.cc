// The runtime's use of the driver.

#include <cuda.h>
#include <gmock/gmock.h>

#include "compiler/codegen/cuda_toolkit.h"
#include "runtime/cuda/place_rows_ptx.h"
#include "runtime/kiln_runtime.h"
#include "tests/support/cuda/fake_driver.h"
#include "tests/support/harness.h"

namespace kiln::tests {
namespace {

using emulator::TheFakeDriver;
using runtime::Bundle;
using runtime::Session;
using testing::ElementsAre;
using testing::HasSubstr;
using Numbers = std::vector<float>;

// y = 2x + the first of x, in two kernels or more.
constexpr const char* kModel =
    "g (float[n] x) => (float[n] y) <float[1] w = {2}> { m = Mul(x, w)  a = ReduceMin(x)  y = "
    "Add(m, a) }";
constexpr const char* kLookUp =
    "g (int64[n] x) => (float[n] y) <float[3] w = {5, 6, 7}> { g = Gather(w, x)  y = Neg(g) }";

class GpuRuntime : public testing::Test {
 protected:
  void SetUp() override {
    TheFakeDriver() = {};
    model_.OfferListings();
  }
  void TearDown() override { TheFakeDriver() = {}; }

  static Numbers RunOn(Session& session, const Numbers& x) {
    const std::array inputs = {
        runtime::TensorView{"x", ElementType::kFloat32, {std::ssize(x)}, x.data()}};
    const auto* y = static_cast<const float*>(session.Run(inputs)[0].data);
    return {y, y + x.size()};
  }

  std::string ErrorOfOneRun() const {
    return ErrorOf([&] {
      const Bundle bundle(model_.path());
      Session session(bundle, {});
      EXPECT_THAT(RunOn(session, {1, 2}), ElementsAre(3, 5));
    });
  }

  const Settings kUnfused = {"cuda-sm_90", {.fuse = false}};
  Compiled model_{kModel, kUnfused};
};

TEST_F(GpuRuntime, UploadsWeightsOnceAndReplaysAGraph) {
  const Bundle bundle(model_.path());
  Session session(bundle, {});
  const Session other(bundle, {});
  EXPECT_EQ(TheFakeDriver().uploaded_bytes, bundle.layout().weights.size());
  for (int i = 0; i < 3; ++i) RunOn(session, {0, 0, 0});
  TheFakeDriver().calls.clear();
  EXPECT_THAT(RunOn(session, {1, 2, 3}), ElementsAre(3, 5, 7));
  EXPECT_EQ(TheFakeDriver().calls["cuGraphLaunch"], 1);
  EXPECT_EQ(TheFakeDriver().calls["cuLaunchKernel"] + TheFakeDriver().calls["cuMemAlloc"], 0);
  for (int i = 0; i < 3; ++i) {
    EXPECT_THAT(RunOn(session, {4}), ElementsAre(12));
    EXPECT_THAT(RunOn(session, Numbers(1000, i)), testing::Each(3 * i));
    EXPECT_THAT(RunOn(session, {}), ElementsAre());
  }
}

TEST_F(GpuRuntime, UpdatesOnlyTheNodesOfItsGraphThatChange) {
  const Bundle bundle(model_.path());
  Session session(bundle, {});
  for (int i = 0; i < 2; ++i) RunOn(session, {0, 0});
  auto& calls = TheFakeDriver().calls;
  for (const size_t size : {2, 3, 2000, 2000, 1}) {
    calls.clear();
    Numbers x(size, 2);
    x[0] = 1;
    Numbers expected(size, 5);
    expected[0] = 3;
    EXPECT_EQ(RunOn(session, x), expected);
    EXPECT_EQ(calls["cuGraphLaunch"], 1);
    EXPECT_EQ(calls["cuLaunchKernel"] + calls["cuGraphInstantiateWithFlags"], 0);
  }
  EXPECT_GT(calls["cuGraphExecKernelNodeSetParams_v2"], 0);
  calls.clear();
  EXPECT_THAT(RunOn(session, {4}), ElementsAre(12));
  EXPECT_EQ(calls["cuGraphExecKernelNodeSetParams_v2"], 0);
}

TEST_F(GpuRuntime, ReadsASizeFromAnInputOnTheHostWithoutWaiting) {
  const Compiled expand(
      "g (int64[1] x) => (float[n] y) <float[1] w = {2}> { e = Expand(w, x)  y = Neg(e) }",
      kUnfused);
  expand.OfferListings();
  const Bundle bundle(expand.path());
  Session session(bundle, {});
  const int64_t size = 3;
  const std::array inputs = {runtime::TensorView{"x", ElementType::kInt64, {1}, &size}};
  TheFakeDriver().calls.clear();
  const runtime::TensorView y = session.Run(inputs)[0];
  EXPECT_EQ(TheFakeDriver().calls["cuStreamSynchronize"], 1);
  const auto* data = static_cast<const float*>(y.data);
  EXPECT_THAT(Numbers(data, data + y.shape.at(0)), ElementsAre(-2, -2, -2));
}

TEST_F(GpuRuntime, ReplaysTheCopiesOfALoop) {
  const Compiled loop(R"(g (float[n] x) => (float[n, n] y) {
    turns = Size(x)
    last, y = Loop(turns, , x) <body = b (int64 i, bool go, float[n] a) =>
        (bool on, float[n] next, float[n] row) { on = Identity(go)  next = Add(a, a)  row = Neg(a) }> })",
                      kUnfused);
  loop.OfferListings();
  const Bundle bundle(loop.path());
  Session session(bundle, {});
  for (int i = 0; i < 24; ++i) {
    const Numbers x(i < 12 ? 3 : 7, static_cast<float>(i));
    const std::array inputs = {
        runtime::TensorView{"x", ElementType::kFloat32, {std::ssize(x)}, x.data()}};
    const auto* y = static_cast<const float*>(session.Run(inputs)[0].data);
    EXPECT_THAT((Numbers{y[0], y[x.size()], y[3 * x.size() - 1]}), ElementsAre(-i, -2 * i, -4 * i));
  }
  EXPECT_GT(TheFakeDriver().calls["cuGraphAddMemcpyNode"], 0);
}

TEST_F(GpuRuntime, ItsOwnKernelAssemblesForEveryTarget) {
  for (const compiler::Target& target : compiler::AllTargets()) {
    if (!target.is_gpu()) continue;
    const compiler::Cubin cubin = compiler::AssemblePtx(kPlaceRowsPtx, target.capability);
    EXPECT_GT(cubin.registers, 0) << target.name;
    EXPECT_EQ(cubin.spill_bytes, 0) << target.name;
  }
}

TEST_F(GpuRuntime, TakesDevicePointersAndTheCallersStreams) {
  KilnBundle* bundle = nullptr;
  KilnSession* session = nullptr;
  ASSERT_EQ(kiln_bundle_open(model_.path().c_str(), 0, &bundle), KILN_OK);
  EXPECT_EQ(kiln_session_create_on_gpu(bundle, 1, &session), KILN_INVALID_INPUT);
  EXPECT_THAT(kiln_last_error(), HasSubstr("there is no GPU 1"));
  ASSERT_EQ(kiln_session_create_on_gpu(bundle, 0, &session), KILN_OK);
  kiln_bundle_close(bundle);

  cuCtxPushCurrent(nullptr);
  std::array<CUstream, 2> streams{};
  cuStreamCreate(&streams[1], 0);
  CUdeviceptr memory = 0;
  cuMemAlloc(&memory, 64);
  Numbers x = {1, 2, 3, 4};
  cuMemcpyHtoDAsync(memory + 4, x.data(), 16, streams[0]);
  const int64_t size = 4;
  KilnTensor input = {"x", KILN_FLOAT32, 1, &size, x.data()};
  const KilnTensor* outputs = nullptr;
  const auto run = [&](CUstream stream) {
    return kiln_session_run_on_stream(session, &input, 1, KILN_INPUTS_ON_GPU | KILN_OUTPUTS_ON_GPU,
                                      stream, &outputs);
  };
  EXPECT_EQ(run(streams[1]), KILN_INVALID_INPUT);
  EXPECT_THAT(kiln_last_error(), HasSubstr("input 'x' is not in the GPU's memory"));

  // Unaligned at first, and then each run takes the last one's output.
  input.data = reinterpret_cast<void*>(memory + 4);  // NOLINT(performance-no-int-to-ptr)
  for (int i = 0; i < 8; ++i) {
    TheFakeDriver().calls.clear();
    ASSERT_EQ(run(streams[i % 2]), KILN_OK) << kiln_last_error();
    input.data = outputs[0].data;
  }
  EXPECT_EQ(TheFakeDriver().calls["cuStreamSynchronize"] + TheFakeDriver().calls["cuMemAlloc"], 0);
  cuMemcpyDtoHAsync(x.data(), reinterpret_cast<CUdeviceptr>(input.data), 16, streams[1]);
  EXPECT_EQ(cuStreamSynchronize(streams[1]), CUDA_SUCCESS);
  EXPECT_THAT(x, ElementsAre(6561, 6561 + 256, 6561 + 512, 6561 + 768));
  kiln_session_destroy(session);
  cuMemFree(memory);
  cuStreamDestroy(streams[1]);
  cuCtxPopCurrent(nullptr);
  EXPECT_EQ(TheFakeDriver().live_objects, 0);
}

TEST_F(GpuRuntime, ABadIndexFailsItsOwnRunOnly) {
  const Compiled look_up(kLookUp, kUnfused);
  look_up.OfferListings();
  const Bundle bundle(look_up.path());
  Session session(bundle, {});
  for (int i = 0; i < 6; ++i) {
    std::vector<int64_t> x(3000, 1);
    x.back() = i % 2 == 0 ? 3 : 2;
    const std::array inputs = {runtime::TensorView{"x", ElementType::kInt64, {3000}, x.data()}};
    EXPECT_EQ(ErrorOf([&] { session.Run(inputs, {.outputs_on_device = true}); }),
              i % 2 == 0 ? "node Gather \"g\", reading input \"x\": the index 3 is out of range "
                           "for a dimension of 3"
                         : "no error");
  }
}

TEST_F(GpuRuntime, TakesTheCubinOrThePtxOrRefusesTheGpu) {
  EXPECT_EQ(ErrorOfOneRun(), "no error");
  EXPECT_EQ(TheFakeDriver().ptx_modules, 0);
  TheFakeDriver().capability = 120;
  EXPECT_EQ(ErrorOfOneRun(), "no error");
  EXPECT_EQ(TheFakeDriver().ptx_modules, Bundle(model_.path()).description().getKernels().size());
  TheFakeDriver().capability = 89;
  EXPECT_EQ(ErrorOfOneRun(),
            "the bundle is for cuda-sm_90 or later, and GPU 0 (Emulator) is sm_89");
  TheFakeDriver().version = 12040;
  EXPECT_THAT(ErrorOfOneRun(), HasSubstr("is for CUDA 12.4, and bundles need one for CUDA 13"));
}

TEST_F(GpuRuntime, SaysWhatHasNoRoomAndCarriesOn) {
  TheFakeDriver().memory_bytes = 8;
  EXPECT_THAT(ErrorOfOneRun(),
              HasSubstr("GPU 0 (Emulator) has no memory left for the weights of 1088 bytes"));
  TheFakeDriver().memory_bytes = 14'000;
  const Bundle bundle(model_.path());
  Session session(bundle, {});
  EXPECT_THAT(ErrorOf([&] { RunOn(session, Numbers(2000)); }),
              HasSubstr("no memory left for a tensor of 8000 bytes"));
  EXPECT_THAT(RunOn(session, {1, 2}), ElementsAre(3, 5));
}

TEST_F(GpuRuntime, NoticesAFailureOfAnyCall) {
  for (int64_t call = 0; TheFakeDriver().calls_until_failure < 0; ++call) {
    TheFakeDriver().calls_until_failure = call;
    testing::internal::CaptureStderr();
    const std::string error = ErrorOf([&] {
      const Bundle bundle(model_.path());
      Session session(bundle, {});
      for (int i = 0; i < 3; ++i) EXPECT_THAT(RunOn(session, {1, 2}), ElementsAre(3, 5));
    });
    const std::string told = error + testing::internal::GetCapturedStderr();
    if (TheFakeDriver().calls_until_failure >= 0) break;
    EXPECT_THAT(told, HasSubstr("NVIDIA's driver failed in cu")) << "call " << call;
  }
  EXPECT_GT(TheFakeDriver().calls["cuGraphLaunch"], 0);
}

}  // namespace
}  // namespace kiln::tests

// NVIDIA's assembler keeps some memory for itself, and one test above makes the driver fail to free
// its objects.
// NOLINTNEXTLINE(bugprone-reserved-identifier,readability-identifier-naming)
extern "C" const char* __lsan_default_suppressions() {
  return "leak:libnvJitLink\nleak:NoticesAFailureOfAnyCall\n";
}
