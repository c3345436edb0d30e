#pragma once

#include <optional>
#include <unordered_map>
#include <vector>

#include "compiler/ir/graph.h"

namespace kiln {

// The most elements of a tensor that are followed as expressions.
inline constexpr int64_t kMostFollowed = 64;

// Works out, while a graph is being built, the values that do not depend on the data.
class KnownValues {
 public:
  using Elements = std::vector<std::optional<Expr>>;

  // Null if the value depends on more than literals, or would take too long to work out. The tensor
  // lives as long as this object.
  const Tensor* Find(Value value);

  // Whether this is a small tensor of integers or bools, with a fixed shape.
  static bool CanFollow(Value value);
  // The elements of such a tensor, in terms of dimension symbols, where they are known. The caller
  // may fill in those of an input.
  Elements& Follow(Value value);

 private:
  Elements Work(Value value);

  std::unordered_map<const Node*, std::optional<Tensor>> values_;
  std::map<Value, Elements> elements_;
};

}  // namespace kiln
