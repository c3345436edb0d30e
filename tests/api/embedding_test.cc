// The parts of the C API that let a program bring its own memory and threads, and cancel a run.

#include <gmock/gmock.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <memory>
#include <thread>

#include "base/mapped_file.h"
#include "runtime/final_writes.h"
#include "runtime/kiln_runtime.h"
#include "runtime/slot.h"
#include "tests/support/harness.h"

namespace kiln::tests {
namespace {

using compiler::Tensor;
using testing::HasSubstr;

constexpr auto kLayer = "g (float[N,64] x) => (float[N,N] y) { t = Transpose(x) y = MatMul(x, t) }";

struct Opened {
  explicit Opened(const Compiled& model) {
    EXPECT_EQ(kiln_bundle_open(model.path().c_str(), 0, &bundle), KILN_OK);
  }
  Opened() = default;
  Opened(const Opened&) = delete;
  ~Opened() {
    kiln_session_destroy(session);
    kiln_bundle_close(bundle);
  }

  // Runs a model whose only input is the float32 `x`, and returns the bytes of its outputs.
  std::vector<std::string> Run(const Tensor& x, const KilnRunOptions& options = {sizeof(options)},
                               const void* data = nullptr) {
    if (session == nullptr) {
      EXPECT_EQ(kiln_session_create(bundle, 2, &session), KILN_OK);
    }
    const std::string bytes = x.Bytes();
    const KilnTensor input = {"x", KILN_FLOAT32, x.shape.size(), x.shape.data(),
                              data == nullptr ? bytes.data() : data};
    status = kiln_session_run_with_options(session, &options, &input, 1, &outputs);
    size_t count = 0;
    kiln_bundle_outputs(bundle, &count);
    std::vector<std::string> results;
    for (size_t i = 0; status == KILN_OK && i < count; ++i)
      results.emplace_back(static_cast<const char*>(outputs[i].data), SizeOf(outputs[i]));
    return results;
  }

  static size_t SizeOf(const KilnTensor& tensor) {
    size_t bytes = BytesOf(static_cast<ElementType>(tensor.type));
    for (const int64_t extent : std::span(tensor.shape, tensor.rank)) bytes *= extent;
    return bytes;
  }

  KilnBundle* bundle = nullptr;
  KilnSession* session = nullptr;
  const KilnTensor* outputs = nullptr;
  KilnStatus status = KILN_OK;
};

// Small integers, whose sums and products are exact.
Tensor Rows(int64_t rows, int64_t columns) {
  std::mt19937_64 random(rows);
  std::vector<double> values(rows * columns);
  for (double& value : values) value = static_cast<double>(random() % 7) - 3;
  return Floats({rows, columns}, values);
}

std::vector<std::string> Expected(const Compiled& model, const Tensor& x) {
  std::vector<std::string> bytes;
  for (const Tensor& output : model.Reference({x})) bytes.push_back(output.Bytes());
  return bytes;
}

// Gives each output memory of exactly its size, between guard bytes.
struct Buffers {
  static constexpr size_t kGuard = 256;

  KilnRunOptions Options() {
    return {sizeof(KilnRunOptions), nullptr, this,
            [](void* context, size_t index, const KilnTensor* output) -> void* {
              auto& self = *static_cast<Buffers*>(context);
              const auto [entry, is_new] =
                  self.given.try_emplace(index, Opened::SizeOf(*output) + 2 * kGuard, '#');
              EXPECT_TRUE(is_new);
              return entry->second.data() + kGuard + self.shift;
            }};
  }

  size_t shift = 0;
  std::map<size_t, std::string> given;
};

TEST(Embedding, OutputsArriveInTheCallersMemory) {
  // Each model comes with the number of outputs that need no copy.
  const std::vector<std::pair<std::string, size_t>> models = {
      {"(float[N,5] y, float[N,5] z, float[N,5] w) { y = Relu(x) z = Identity(y) w = Identity(x) }",
       3},
      {"(float[N,5] y, float[1,5] z) <int64[1] a = {0}> { y = Abs(x) z = ReduceSum(y, a) }", 2},
      {"(int64[2,M] y) { y = NonZero(x) }", 1},
      {"(float[N,5] y) <int64[1,1] i = {0}, float[1,5] u = {1,2,3,4,5}> {"
       "  a = Abs(x) y = ScatterND(a, i, u) }",
       1},
      {"(float[N,5] y) <float zero = {0}> { s = ReduceSum<keepdims = 0>(x) c = Less(s, zero)"
       "  y = If(c) <then_branch = a () => (float[N,5] p) { p = Neg(x) },"
       "             else_branch = b () => (float[N,5] q) { q = Abs(x) }> }",
       0},
      {"(float[N,5] y, float[T,N,5] all) { s = ReduceMax<keepdims = 0>(x) n = Cast<to = 7>(s)"
       "  y, all = Loop(n, , x) <body = b (int64 i, bool c, float[N,5] v) =>"
       "      (bool d, float[N,5] w, float[N,5] e) { d = Identity(c) w = Add(v, x) e = Neg(v) }> }",
       1}};
  for (const auto& [text, direct] : models) {
    SCOPED_TRACE(text);
    const Compiled model("g (float[N,5] x) => " + text);
    EXPECT_EQ(
        runtime::FinalWritesOf(runtime::Bundle(model.path()).description().getProgram()).size(),
        direct);
    Opened opened(model);
    for (const int64_t rows : {3, 1, 1000, 17}) {
      const Tensor x = Rows(rows, 5);
      const std::vector<std::string> expected = Expected(model, x);
      Buffers buffers{.shift = rows == 17 ? 1U : 0U};
      EXPECT_EQ(opened.Run(x, buffers.Options()), expected);
      // A later run without the options must leave that memory alone.
      EXPECT_EQ(opened.Run(Rows(2, 5)), Expected(model, Rows(2, 5)));
      for (size_t i = 0; i < expected.size(); ++i) {
        EXPECT_EQ(buffers.given[i], std::string(Buffers::kGuard + buffers.shift, '#') +
                                        expected[i] +
                                        std::string(Buffers::kGuard - buffers.shift, '#'));
      }
    }
  }
}

TEST(Embedding, AnOutputMayOverwriteItsInput) {
  const Compiled model(kLayer);
  const Tensor x = Rows(64, 64);
  std::string memory = x.Bytes();
  const KilnRunOptions options = {sizeof(options), nullptr, memory.data(),
                                  [](void* context, size_t, const KilnTensor*) { return context; }};
  Opened(model).Run(x, options, memory.data());
  EXPECT_EQ(memory, Expected(model, x)[0]);
}

TEST(Embedding, OpensFromMemory) {
  const Compiled model(kLayer);
  const std::string file(MappedFile(model.path()).bytes());
  Opened copied;
  std::string shifted = " " + file;
  ASSERT_EQ(kiln_bundle_open_memory(&shifted[1], file.size(), 0, nullptr, &copied.bundle), KILN_OK);
  runtime::Slot aligned;
  file.copy(aligned.Reserve(std::ssize(file)), file.size());
  Opened lent;
  ASSERT_EQ(kiln_bundle_open_memory(aligned.data(), file.size(), KILN_OPEN_NO_COPY, nullptr,
                                    &lent.bundle),
            KILN_OK);

  const auto refusal = [&](size_t size, uint32_t flags, const char* keys) {
    KilnBundle* bundle = nullptr;
    EXPECT_EQ(kiln_bundle_open_memory(&shifted[1], size, flags, keys, &bundle), KILN_INVALID_INPUT);
    return std::string(kiln_last_error());
  };
  EXPECT_THAT(refusal(file.size(), KILN_OPEN_NO_COPY, nullptr), HasSubstr("aligned to 64"));
  EXPECT_THAT(refusal(file.size(), 0, protocol::SigningKey::Generate().PublicPem().c_str()),
              HasSubstr("not signed"));
  EXPECT_THAT(refusal(file.size() - 1, 0, nullptr), HasSubstr("bundle"));
  EXPECT_THAT(refusal(0, 0, nullptr), HasSubstr("bundle"));
  std::ranges::fill(shifted, 0);
  for (Opened* opened : {&copied, &lent})
    EXPECT_EQ(opened->Run(Rows(9, 64)), Expected(model, Rows(9, 64)));
}

size_t ThreadsOfThisProcess() {
  return std::ranges::distance(std::filesystem::directory_iterator("/proc/self/task"));
}

TEST(Embedding, SessionsShareAPool) {
  const Compiled model(kLayer);
  const Tensor x = Rows(301, 64);
  const std::vector<std::string> expected = Expected(model, x);
  KilnPool* pool = nullptr;
  ASSERT_EQ(kiln_pool_create(3, &pool), KILN_OK);
  const size_t threads = ThreadsOfThisProcess();
  std::array<Opened, 3> all = {Opened(model), Opened(model), Opened(model)};
  for (Opened& opened : all)
    ASSERT_EQ(kiln_session_create_in_pool(opened.bundle, pool, &opened.session), KILN_OK);
  kiln_pool_destroy(pool);
  EXPECT_LE(ThreadsOfThisProcess(), threads);
  std::vector<std::jthread> callers;
  callers.reserve(all.size());
  for (Opened& opened : all) {
    callers.emplace_back([&] {
      for (int run = 0; run < 30; ++run) EXPECT_TRUE(opened.Run(x) == expected);
    });
  }
}

TEST(Embedding, ASessionWorksOnTheCallersThreads) {
  const Compiled model(kLayer);
  Opened opened(model);
  int calls = 0;
  const auto parallel_for = [](void* context, size_t count, void (*task)(void*, size_t),
                               void* argument) {
    ++*static_cast<int*>(context);
    std::vector<std::jthread> threads(count);
    for (size_t i = 0; i < count; ++i) threads[i] = std::jthread(task, argument, i);
  };
  ASSERT_EQ(
      kiln_session_create_with_threads(opened.bundle, 3, parallel_for, &calls, &opened.session),
      KILN_OK);
  for (const int64_t rows : {301, 257})
    EXPECT_TRUE(opened.Run(Rows(rows, 64)) == Expected(model, Rows(rows, 64)));
  EXPECT_EQ(calls, 2);
}

TEST(Embedding, CancellingEndsARunThatWouldNotEnd) {
  const Compiled model(
      "g (float[1,1] x) => (float[1,1] y) <float zero = {0}> { go = Less(x, zero)"
      "  y = Loop(, go, x) <body = b (int64 i, bool c, float[1,1] v) => (bool d, float[1,1] w) {"
      "    w = Identity(v) d = Less(v, zero) }> }");
  Opened opened(model);
  int polls_left = 3;
  const KilnRunOptions options = {
      sizeof(options), nullptr, &polls_left, nullptr,
      [](void* context) { return --*static_cast<int*>(context) == 0 ? 1 : 0; }};
  opened.Run(Floats({1, 1}, {-1}), options);
  EXPECT_EQ(opened.status, KILN_CANCELLED);
  EXPECT_STREQ(kiln_last_error(), "the run was cancelled");
  EXPECT_EQ(opened.Run(Floats({1, 1}, {2}), options), std::vector{Floats({1, 1}, {2}).Bytes()});
  opened.Run(Floats({1, 1}, {2}), {});
  EXPECT_THAT(kiln_last_error(), HasSubstr("the size of the options is 0"));
}

}  // namespace
}  // namespace kiln::tests
