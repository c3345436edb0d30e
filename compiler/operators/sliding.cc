#include "compiler/operators/sliding.h"

#include <algorithm>

namespace kiln::compiler {

Sliding SlidingOf(OnnxNode& n, const Exprs& input, const Exprs& kernel) {
  const size_t rank = kernel.size();
  Require(rank > 0 && input.size() == rank + 2, "a window of shape ", kernel,
          " does not fit an input of shape ", input);
  Sliding s{kernel, ToExprs(n.Ints("strides", rank, 1)), ToExprs(n.Ints("dilations", rank, 1))};
  const std::string auto_pad = n.String("auto_pad", "NOTSET");
  const bool same = auto_pad == "SAME_UPPER" || auto_pad == "SAME_LOWER";
  Require(same || auto_pad == "VALID" || auto_pad == "NOTSET" || auto_pad.empty(),
          "there is no auto_pad '", auto_pad, "'");
  const std::vector<int64_t> pads =
      auto_pad == "VALID" ? Axes(2 * rank) : n.Ints("pads", 2 * rank, 0);
  for (size_t d = 0; d < rank; ++d) {
    const Expr& size = input[d + 2];
    const Expr& stride = s.strides[d];
    Require((!kernel[d].is_constant() || kernel[d].value() > 0) &&
                std::min(stride.value(), s.dilations[d].value()) > 0 &&
                std::min(pads[d], pads[d + rank]) >= 0,
            "the kernel's shape, strides and dilations must be positive, and pads not negative");
    const Expr reach = (kernel[d] - 1) * s.dilations[d] + 1;
    Expr before = pads[d];
    Expr after = pads[d + rank];
    if (same) {
      const Expr total = Max((CeilDiv(size, stride) - 1) * stride + reach - size, 0);
      before = auto_pad == "SAME_UPPER" ? FloorDiv(total, 2) : CeilDiv(total, 2);
      after = total - before;
    }
    const Expr room = size + before + after - reach;
    // With ceil_mode a window may hang over the end, but it may not start in the padding there.
    const Expr steps = n.Flag("ceil_mode") && !same && auto_pad != "VALID"
                           ? Min(CeilDiv(room, stride), FloorDiv(size + before - 1, stride))
                           : FloorDiv(room, stride);
    n.RequireAtMost(-1, steps,
                    Cat("a window of shape ", n.dimensions().Show(kernel),
                        " is larger than an input of shape ", n.dimensions().Show(input)));
    s.before.push_back(before);
    s.after.push_back(after);
    s.output.push_back(steps + 1);
  }
  return s;
}

Exprs Image(const Expr& batch, const Expr& channels, Exprs spatial) {
  spatial.insert(spatial.begin(), {batch, channels});
  return spatial;
}

Exprs Spatial(const Exprs& shape) {
  Require(shape.size() >= 3, "the shape ", shape, " has no spatial axis");
  return {shape.begin() + 2, shape.end()};
}

Value WithBias(OnnxNode& n, Value y, size_t input) {
  if (!n.HasInput(input)) return y;
  const Value bias = n.In(input).rank() == 1 ? n.Fit(n.In(input), {y.shape()[1]}) : n.In(input);
  return n.Add(y, n.Reshape(bias, AlongAxis(y.shape()[1], 1, y.rank())));
}

}  // namespace kiln::compiler
