#include "compiler/reference/tolerance.h"

#include <algorithm>
#include <cmath>
#include <limits>

namespace kiln::compiler {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();

}  // namespace

double RelativeError(const Tensor& expected, const Tensor& actual) {
  if (expected.type != actual.type || expected.shape != actual.shape) return kInfinity;
  double largest = 0;
  double difference = 0;
  for (size_t i = 0; i < expected.data.size(); ++i) {
    if (!IsFloat(expected.type)) {
      if (expected.data[i].integer != actual.data[i].integer) return kInfinity;
      continue;
    }
    const double want = expected.data[i].real;
    const double got = actual.data[i].real;
    if (std::isfinite(want) && std::isfinite(got)) {
      largest = std::max(largest, std::abs(want));
      difference = std::max(difference, std::abs(want - got));
    } else if (want != got && !(std::isnan(want) && std::isnan(got))) {
      return kInfinity;
    }
  }
  return difference == 0 ? 0 : difference / largest;
}

double ToleranceFor(ElementType type) {
  if (type == ElementType::kBFloat16) return 5e-2;
  return type == ElementType::kFloat16 ? 1e-2 : 1e-4;
}

}  // namespace kiln::compiler
