// Walking and indexing tensors with plain numbers.
#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "compiler/ir/expr.h"

namespace kiln {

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

// The row-major position of `index`, or nothing if it is outside `shape`.
std::optional<int64_t> PositionOf(const Index& shape, const Index& index);
// The position that a tensor of `shape` supplies when it is broadcast and read at `index`.
int64_t BroadcastPosition(const Index& shape, std::span<const int64_t> index);

// An expression over i0, i1... and one more family of variables, such as r0, r1...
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

}  // namespace kiln
