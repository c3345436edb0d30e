// The public C++ headers, with the real command.

#include <gmock/gmock.h>
#include <kiln/kiln.h>

#include <array>
#include <cmath>
#include <limits>
#include <random>

namespace {

using kiln::Floats;
using kiln::Ints;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::ThrowsMessage;

class CppApi : public testing::Test {
 protected:
  kiln::Session Compiled(std::vector<std::string> flags = {}) const {
    flags.push_back("--store=" + testing::TempDir() + "store");
    kiln::Compile(graph_, bundle_, {flags, "tools/kiln"});
    return kiln::Session(bundle_, 1);
  }

  kiln::Graph graph_;
  std::string bundle_ = testing::TempDir() + "a 'b' $c.kiln";
};

TEST_F(CppApi, ALayerMatchesPlainLoopsAtAnyBatch) {
  constexpr int64_t kIn = 7;
  constexpr int64_t kOut = 19;
  std::mt19937 random(1);
  const auto normal = [&](int64_t count) {
    Floats values(count);
    for (float& value : values) value = std::normal_distribution<float>()(random);
    return values;
  };
  const Floats weights = normal(kOut * kIn);
  const kiln::Value product = graph_.Op(
      "Gemm", {graph_.Input<float>("x", {"batch", kIn}), graph_.Constant({kOut, kIn}, weights)},
      {{"transB", 1}, {"alpha", 2.0}});
  graph_.Output("y", graph_.Op("LeakyRelu", {product}, {{"alpha", 0.3}}));
  kiln::Session session = Compiled();
  for (const int64_t batch : {1, 13, 0}) {
    const Floats x = normal(batch * kIn);
    const kiln::Tensor y = session.Run({{"x", {{batch, kIn}, x}}}).at("y");
    ASSERT_THAT(y.shape(), ElementsAre(batch, kOut));
    for (int64_t i = 0; i < batch * kOut; ++i) {
      double sum = 0;
      for (int64_t k = 0; k < kIn; ++k)
        sum += 2.0 * x[i / kOut * kIn + k] * weights[i % kOut * kIn + k];
      EXPECT_NEAR(y.As<float>()[i], sum < 0 ? 0.3 * sum : sum, 1e-5);
    }
  }
}

TEST_F(CppApi, TakesEveryKindOfOperandAndAttribute) {
  const kiln::Value x = graph_.Input<int32_t>("x", {2, 2});
  const kiln::Value turned = graph_.Op("Transpose", {x}, {{"perm", Ints{1, 0}}});
  const auto halves = graph_.OpWithResults(2, "Split", {turned}, {{"num_outputs", 2}});
  graph_.Output("clipped", graph_.Op("Clip", {halves[1], {}, graph_.Constant({}, std::array{3})}));
  graph_.Output("padded", graph_.Op("Pad", {halves[0], graph_.Constant({4}, Ints{0, 1, 0, 0})},
                                    {{"mode", "edge"}}));
  const float huge = std::numeric_limits<float>::infinity();
  const float odd = std::nextafter(0.1F, 1.0F);
  graph_.Output("floats", graph_.Op("Constant", {}, {{"value_floats", Floats{odd, -huge, 2}}}));
  graph_.Output("none", graph_.Constant({0}, Floats{}));
  kiln::Session session = Compiled();
  const std::array values = {1, 2, 7, 9};
  const auto outputs = session.Run({{"x", {{2, 2}, values}}});
  EXPECT_THAT(outputs.at("clipped").As<int32_t>(), ElementsAre(2, 3));
  EXPECT_THAT(outputs.at("padded").As<int32_t>(), ElementsAre(1, 1, 7));
  EXPECT_THAT(outputs.at("floats").As<float>(), ElementsAre(odd, -huge, 2));
  EXPECT_THAT(outputs.at("none").shape(), ElementsAre(0));
  EXPECT_THROW(outputs.at("padded").As<float>(), kiln::Error);
}

TEST_F(CppApi, NamesStayText) {
  const std::string name = "a\" \\ #é\n) => (";
  graph_.Output(name + "!", graph_.Op("Neg", {graph_.Input<float>(name, {name})}));
  kiln::Session session = Compiled();
  const Floats x = {1, -2};
  EXPECT_THAT(session.Run({{name, {{2}, x}}}).at(name + "!").As<float>(), ElementsAre(-1, 2));
  EXPECT_THROW(graph_.Op("Neg(x) y = Abs", {}), kiln::Error);
}

TEST_F(CppApi, MistakesAreNamed) {
  const auto throws = [](const char* text) { return ThrowsMessage<kiln::Error>(HasSubstr(text)); };
  const kiln::Value x = graph_.Input<float>("x", {2, 3});
  EXPECT_THAT([&] { graph_.Constant({2, 2}, Floats{1}); }, throws("has 4 elements, and 1"));
  EXPECT_THAT([&] { kiln::Graph().Op("Relu", {x}); }, throws("'x' belongs to another graph"));
  graph_.Output("y", graph_.Op("MatMul", {graph_.Op("Relu", {x}), x}));
  EXPECT_THAT([&] { Compiled(); }, throws("MatMul 1"));
  EXPECT_THAT([&] { kiln::Compile(graph_, bundle_, {.command = "no-kiln"}); },
              throws("cannot start no-kiln"));
  EXPECT_THAT([] { kiln::Session("none.kiln"); }, throws("none.kiln"));
}

// The adapter's matrices are ones, and its scale is 8.
TEST_F(CppApi, ASessionKeepsItsAdapterUntilItIsGivenAnother) {
  const std::string folder = "tests/compatibility/adapted";
  const std::vector<std::string> flags = {"--adapter=" + folder, "--adapter-slots",
                                          "--store=" + testing::TempDir() + "store"};
  kiln::Compile(folder + "/model.onnx", bundle_, {flags, "tools/kiln"});
  kiln::Session session(bundle_, 1);
  const Floats x(20, 1);
  const auto run = [&] { return session.Run({{"x", {{1, 20}, x}}}).at("y").As<float>()[0]; };
  const float plain = run();
  session.SetAdapter(session.LoadAdapter(folder));
  EXPECT_NEAR(run(), plain + 160, 1e-3);
  session.SetAdapter(nullptr);
  EXPECT_EQ(run(), plain);
}

TEST_F(CppApi, AStateGrowsAndCanBeCopiedTruncatedAndReset) {
  const kiln::Value past = graph_.Input<float>("past", {2, "old"});
  const kiln::Value all =
      graph_.Op("Concat", {past, graph_.Input<float>("x", {2, "new"})}, {{"axis", 1}});
  graph_.Output("present", all);
  graph_.Output("y", graph_.Op("ReduceSum", {all}));
  kiln::Session session = Compiled({"--state=auto"});
  const auto run = [&](const Floats& x, kiln::State& state) {
    return session.Run({{"x", {{2, std::ssize(x) / 2}, x}}}, state).at("y").As<float>()[0];
  };
  kiln::State state = session.NewState();
  EXPECT_EQ(run({1, 2, 10, 20}, state), 33);
  kiln::State other = state;
  EXPECT_EQ(run({3, 30}, state), 66);
  EXPECT_THAT(state.Get("past").As<float>(), ElementsAre(1, 2, 3, 10, 20, 30));
  other.Truncate(1);
  EXPECT_EQ(run({4, 40}, other), 55);
  EXPECT_EQ(other.Length(), 2);
  const Floats given = {5, 6};
  other.Set("past", {{2, 1}, given});
  EXPECT_EQ(run({1, 1}, other), 13);
  state.Reset();
  EXPECT_EQ(run({1, 1}, state), 2);
  EXPECT_THAT([&] { session.Run({{"x", {{2, 1}, given}}}); },
              ThrowsMessage<kiln::Error>(HasSubstr("needs a state")));
}

}  // namespace
