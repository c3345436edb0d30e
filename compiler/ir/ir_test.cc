#include <gmock/gmock.h>

#include <random>

#include "compiler/ir/graph_text.h"
#include "compiler/ir/ranges.h"
#include "compiler/ir/scanner.h"

namespace kiln::compiler {
namespace {

using testing::HasSubstr;
using testing::ThrowsMessage;

Expr Parse(const std::string& text) { return Scanner(text).Expression(); }

// Builds a random expression, and works out its value with plain arithmetic beside it.
std::pair<Expr, int64_t> RandomExpr(std::mt19937& random, const std::vector<int64_t>& values,
                                    int depth) {
  if (depth == 0) {
    const size_t pick = random() % (values.size() + 2);
    const int64_t number = static_cast<int64_t>(random() % 15) - 4;
    return pick < values.size() ? std::pair(Variables("i", values.size())[pick], values[pick])
                                : std::pair(Expr(number), number);
  }
  const auto [a, x] = RandomExpr(random, values, depth - 1);
  const auto [b, y] = RandomExpr(random, values, static_cast<int>(random() % depth));
  const int64_t divisor = 1 + static_cast<int64_t>(random() % 8);
  const int64_t rest = (x % divisor + divisor) % divisor;
  const std::vector<std::pair<Expr, int64_t>> choices = {
      {a + b, x + y},
      {a - b, x - y},
      {a * b, x * y},
      {a * divisor + b, x * divisor + y},
      {FloorDiv(a, divisor), (x - rest) / divisor},
      {Mod(a, divisor), rest},
      {Min(a, b), std::min(x, y)},
      {Max(a, b), std::max(x, y)}};
  return choices[random() % choices.size()];
}

TEST(Expr, SimplifyingPrintingAndBoundingKeepTheValue) {
  const Exprs extents = {4, 6, 1};
  const Ranges ranges("i", extents);
  for (unsigned seed = 0; seed < 3000; ++seed) {
    std::mt19937 random(seed);
    const std::vector<int64_t> values = {seed % 4, seed / 4 % 6, 0};
    const Substitution at = Bind("i", Exprs(values.begin(), values.end()));
    const auto [expr, value] = RandomExpr(random, values, 4);
    ASSERT_EQ(Substitute(expr, at), value) << expr;
    ASSERT_EQ(Substitute(ranges.Simplify(expr), at), value) << expr;
    ASSERT_EQ(Substitute(Parse(expr.ToString()), at), value) << expr;
    ASSERT_LE(ranges.Bounds(expr).low.value(), value) << expr;
    ASSERT_GE(ranges.Bounds(expr).high.value(), value) << expr;
  }
}

TEST(Expr, EqualPolynomialsCompareEqual) {
  EXPECT_EQ(Parse("($0 + 1) * ($0 - 1)"), Parse("$0 * $0 - 1"));
  EXPECT_EQ(Parse("($0 * $1 * 384) / ($1 * 12)"), Parse("$0 * 32"));
  EXPECT_EQ(Ranges("i", {Parse("$0 * $1")}).Simplify(Parse("i0 / $1 * $1 + i0 % $1")), Parse("i0"));
}

TEST(Expr, OverflowIsAnError) { EXPECT_THROW(Expr(INT64_MAX) + 1, Error); }

TEST(GraphText, ParsesBackWithSymbolsLayoutsAndRegions) {
  const std::string text = R"(graph {
  %0 = input() : float32[$0, 32, 7]{0, 1/16, 2}
  require() {message="no \"empty\" batch", value=$0 - 1}
  %1 = group(%0) {dimensions=[$0]} : float32[$0, 32, 7] from "Relu" graph {
    %0 = input() : float32[$0, 32, 7]{0, 1/16, 2}
    %1 = constant() {value=<float32[] -0>} : float32[]
    %2 = max(%0, %1) : float32[$0, 32, 7]
    return(%2)
  }
  return(%1)
}
)";
  EXPECT_EQ(PrintGraph(ParseGraph(text)), text);
}

TEST(Verify, NamesTheNodeAndTheFault) {
  const auto fails = [](const std::string& line, const std::string& message) {
    EXPECT_THAT(
        [&] { ParseGraph("graph {\n%a = input() : float32[2, 3]\n" + line + "\nreturn(%b) }"); },
        ThrowsMessage<Error>(HasSubstr(message)));
  };
  fails("%b = neg(%a) : float32[3, 2]", "node 1 (neg): neg gives the shape [2, 3], not [3, 2]");
  fails("%b = not(%a) : float32[2, 3]", "cannot take operands of type float32");
  fails("%b = reshape(%a) : float32[7]", "cannot reshape");
  fails("%b = remap(%a) {index=[i0, k]} : float32[2]", "unknown variable k");
  fails("%b = neg(%c) : float32[2, 3]", "line 3: %c is not defined");
  fails("%b = neg(%a) : float32[" + std::string(600, '(') + "]", "nested too deeply");
}

}  // namespace

}  // namespace kiln::compiler
