// Helpers that iterate over and index tensors whose shapes are plain numbers.
#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "compiler/ir/expr.h"

namespace kiln::compiler {

using Index = std::vector<int64_t>;

// Calls `visit` with every index of `shape`, in row-major order.
template <typename Visit>
void ForEachIndex(const Index& shape, const Visit& visit) {
  if (std::ranges::find(shape, 0) != shape.end()) return;
  Index index(shape.size());
  for (;;) {
    visit(index);
    size_t d = shape.size();
    while (d > 0 && ++index[d - 1] == shape[d - 1]) index[--d] = 0;
    if (d == 0) return;
  }
}

// Returns the row-major position of `index`, or nothing if it is outside `shape`.
std::optional<int64_t> PositionOf(const Index& shape, const Index& index);
// Returns the row-major position that is read in a tensor of `shape` when it is broadcast and read
// at `index`.
int64_t BroadcastPosition(const Index& shape, std::span<const int64_t> index);

// An expression prepared for repeated evaluation. The variables i0, i1... take their values from
// `outer`, and those of one other family, such as r0, r1..., take theirs from `inner`.
class IndexFunction {
 public:
  explicit IndexFunction(const Expr& expr);

  int64_t operator()(const Index& outer, const Index& inner) const;

 private:
  struct Factor {
    Expr::Kind kind;
    bool is_outer;
    size_t slot;
    std::vector<IndexFunction> operands;
  };
  struct Term {
    int64_t coefficient;
    std::vector<Factor> factors;
  };

  int64_t constant_;
  std::vector<Term> terms_;
};

}  // namespace kiln::compiler
