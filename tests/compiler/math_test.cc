// The vector functions and conversions against the C library's, on every target that runs here.

#include <gtest/gtest.h>

#include <bit>
#include <cmath>
#include <map>

#include "compiler/loop/target.h"
#include "tests/support/harness.h"

namespace kiln::tests {
namespace {

using compiler::Target;
using compiler::Tensor;

// Every exponent and sign, infinities and NaNs among them.
Tensor ManyFloats() {
  std::vector<double> values = {0.0,   -0.0,   INFINITY, -INFINITY, 88.72, 88.73,
                                -87.3, -103.9, 1,        65504,     65520};
  for (uint64_t bits = 1; bits < uint64_t{1} << 32; bits += 40'009)
    values.push_back(std::bit_cast<float>(static_cast<uint32_t>(bits)));
  return Floats({std::ssize(values)}, values);
}

bool IsNear(double got, double exact, double tolerance) {
  const double want = static_cast<float>(exact);
  return got == want || (std::isnan(got) && std::isnan(want)) ||
         (std::isfinite(want) && std::abs(got - want) <= tolerance * std::abs(want) + 3e-45);
}

TEST(FloatFunctions, AreWithinAFewUnitsInTheLastPlace) {
  const Tensor x = ManyFloats();
  const std::vector<double (*)(double)> exact = {std::exp, std::log, std::erf, std::tanh};
  for (const Target& target : TargetsHere()) {
    const Compiled model(
        "g (float[N] x) => (float[N] a, float[N] b, float[N] c, float[N] d) { a = Exp(x)  b = "
        "Log(x)  c = Erf(x)  d = Tanh(x) }",
        {std::string(target.name)});
    const std::vector<Tensor> results = model.Run({x});
    for (size_t f = 0; f < exact.size(); ++f) {
      for (size_t i = 0; i < x.data.size(); ++i) {
        const double want = exact[f](x.data[i].real);
        const double got = results[f].data[i].real;
        ASSERT_TRUE(IsNear(got, want, 6e-7)) << target.name << " function " << f << " of "
                                             << x.data[i].real << " is " << got << ", not " << want;
      }
    }
  }
}

TEST(FloatFunctions, OnePlusExpOverflowsOnlyWhereItMust) {
  const Tensor x = ManyFloats();
  for (const Target& target : TargetsHere()) {
    const Compiled model(
        "g (float[N] x) => (float[N] y) { one = Constant<value_float=1.0>()  e = Exp(x)  y = "
        "Add(one, e) }",
        {std::string(target.name)});
    const Tensor y = model.Run({x})[0];
    for (size_t i = 0; i < x.data.size(); ++i) {
      ASSERT_TRUE(IsNear(y.data[i].real, 1 + std::exp(x.data[i].real), 6e-7))
          << target.name << " of " << x.data[i].real << " is " << y.data[i].real;
    }
  }
}

// Past the ranges that the vector code covers, a lane goes to the C library.
TEST(FloatFunctions, TheRarerOnesAreAsExact) {
  const Tensor x = ManyFloats();
  const std::map<std::string, double (*)(double)> exact = {
      {"Sin", std::sin},     {"Cos", std::cos},     {"Tan", std::tan},    {"Asin", std::asin},
      {"Acos", std::acos},   {"Atan", std::atan},   {"Sinh", std::sinh},  {"Cosh", std::cosh},
      {"Asinh", std::asinh}, {"Acosh", std::acosh}, {"Atanh", std::atanh}};
  for (const Target& target : TargetsHere()) {
    for (const auto& [op, function] : exact) {
      const Compiled model(Cat("g (float[N] x) => (float[N] y) { y = ", op, "(x) }"),
                           {std::string(target.name)});
      const Tensor y = model.Run({x})[0];
      for (size_t i = 0; i < x.data.size(); ++i) {
        ASSERT_TRUE(IsNear(y.data[i].real, function(x.data[i].real), 1e-6))
            << target.name << " " << op << " of " << x.data[i].real << " is " << y.data[i].real;
      }
    }
  }
}

TEST(FloatFunctions, APowerIsExactForEveryKindOfBaseAndExponent) {
  const std::vector<double> values = {0.0,   -0.0, 1,     -1,       2,         -2, 3,   -3,
                                      0.5,   -0.5, 0.999, 1.001,    7.25,      30, -31, 1e-40,
                                      1e-20, 1e20, -1e20, INFINITY, -INFINITY, NAN};
  const int64_t count = std::ssize(values);
  const Tensor bases = Floats({count, 1}, values);
  const Tensor exponents = Floats({count}, values);
  for (const Target& target : TargetsHere()) {
    const Compiled model("g (float[M,1] x, float[N] p) => (float[M,N] y) { y = Pow(x, p) }",
                         {std::string(target.name)});
    const Tensor y = model.Run({bases, exponents})[0];
    for (int64_t i = 0; i < count * count; ++i) {
      const double base = bases.data[i / count].real;
      const double exponent = exponents.data[i % count].real;
      ASSERT_TRUE(IsNear(y.data[i].real, std::pow(base, exponent), 1e-6))
          << target.name << ": " << base << " to the " << exponent << " is " << y.data[i].real;
    }
  }
}

TEST(Casts, NarrowATailOfOneLaneWithoutTouchingItsNeighbours) {
  for (const Target& target : TargetsHere()) {
    for (const ElementType to :
         {ElementType::kBFloat16, ElementType::kInt16, ElementType::kUint8}) {
      const Compiled model(
          Cat("g (int32[2,1] a, int32[1,17] b) => (float[2,17] y) { p = MatMul(a, b)  t = Cast<to=",
              static_cast<int>(to), ">(p)  y = Cast<to=1>(t) }"),
          {std::string(target.name), {.outputs = {"t"}}});
      const std::vector<int64_t> threes(17, 3);
      EXPECT_EQ(TextOf(model.Run({Integers({2, 1}, {5, 5}, ElementType::kInt32),
                                  Integers({1, 17}, threes, ElementType::kInt32)})[0]),
                TextOf(Integers({2, 17}, std::vector<int64_t>(34, 15), to)));
    }
  }
}

TEST(Casts, RoundAndSaturateAsTheReferenceDoes) {
  const Tensor x = ManyFloats();
  for (const Target& target : TargetsHere()) {
    for (const ElementInfo& to : kElementTypes) {
      const Compiled model(Cat("g (float[N] x) => (double[N] y) { t = Cast<to=",
                               static_cast<int>(to.type), ">(x)  y = Cast<to=11>(t) }"),
                           {std::string(target.name), {.fuse = false}});
      const Tensor result = model.Run({x})[0];
      for (size_t i = 0; i < x.data.size(); ++i) {
        const double want = compiler::ToReal(to.type, compiler::FromReal(to.type, x.data[i].real));
        ASSERT_TRUE(result.data[i].real == want ||
                    (std::isnan(want) && std::isnan(result.data[i].real)))
            << target.name << " " << to.name << " of " << x.data[i].real;
      }
    }
  }
}

}  // namespace

}  // namespace kiln::tests
