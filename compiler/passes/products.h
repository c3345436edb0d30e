// What the passes that rearrange products and sums share.
#pragma once

#include <span>

#include "compiler/ir/builder.h"

namespace kiln::compiler {

// Returns the least number of elements that a tensor of this shape has, unless it is empty.
inline int64_t FewestElements(std::span<const Expr> shape) {
  int64_t count = 1;
  for (const Expr& extent : shape) count *= extent.is_constant() ? extent.value() : 1;
  return count;
}

// Multiplies float32 [batch, rows, depth] by [batch, depth, columns], as a primitive.
inline Value BatchedProduct(Value left, Value right, Builder& b) {
  const Exprs i = Variables("i", 3);
  const Expr r = Expr::Variable("r0");
  return b.Make(Op::kContract, {left, right},
                {ElementType::kFloat32, {left.shape()[0], left.shape()[1], right.shape()[2]}},
                {{"extents", Exprs{right.shape()[1]}},
                 {"left", Exprs{i[0], i[1], r}},
                 {"right", Exprs{i[0], r, i[2]}}});
}

}  // namespace kiln::compiler
