#include "runtime/launch_width.h"

#include <algorithm>
#include <limits>

#include "base/error.h"
#include "protocol/bundle/kernel_abi.h"

namespace kiln::runtime {

double SumOf(capnp::List<schema::KernelWork::Term>::Reader terms, std::span<const int64_t> values) {
  double sum = 0;
  for (const auto term : terms) {
    double product = term.getCount();
    for (const uint32_t line : term.getFactors()) {
      Require(line < values.size(), "a kernel's work has no expression ", line);
      product *= static_cast<double>(values[line]);
    }
    sum += product;
  }
  return sum;
}

int64_t LaunchWidth::For(std::span<const int64_t> dimensions, int64_t tasks) {
  if (tasks <= 1) return tasks;
  if (threads_ > 0 && std::ranges::equal(dimensions, dimensions_)) return std::min(threads_, tasks);
  if (threads_ == 0) expressions_ = Expressions(work_.getExpressions());
  double threads = std::numeric_limits<int32_t>::max();
  if (const auto terms = work_.getInstructions(); terms.size() > 0) {
    expressions_.Evaluate(dimensions, values_);
    threads = std::min(threads, SumOf(terms, values_) / protocol::kInstructionsPerThread);
  }
  dimensions_.assign(dimensions.begin(), dimensions.end());
  threads_ = static_cast<int64_t>(std::max(1.0, threads));
  return std::min(threads_, tasks);
}

}  // namespace kiln::runtime
