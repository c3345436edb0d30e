#pragma once

#include <optional>
#include <unordered_map>
#include <vector>

#include "compiler/ir/graph.h"

namespace kiln::compiler {

// The largest number of elements that a tensor may have for them to be tracked as expressions.
inline constexpr int64_t kMaxFollowed = 64;

// Works out, while a graph is being built, the values that do not depend on the data.
class KnownValues {
 public:
  using Elements = std::vector<std::optional<Expr>>;

  // Returns the contents of `value`, or null if it depends on anything but literals or would be too
  // expensive to evaluate. The tensor lives as long as this object.
  const Tensor* Find(Value value);

  // Returns whether Follow accepts `value`: it must be a small tensor of integers or bools, with a
  // fixed shape.
  static bool CanFollow(Value value);
  // Returns the elements of `value` as expressions over dimension symbols, with nothing for each
  // element that is unknown. The caller may fill in the elements of an input through the reference.
  Elements& Follow(Value value);

 private:
  Elements Work(Value value);

  std::unordered_map<const Node*, std::optional<Tensor>> values_;
  std::map<Value, Elements> elements_;
};

}  // namespace kiln::compiler
