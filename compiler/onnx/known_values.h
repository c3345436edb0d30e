#pragma once

#include <optional>
#include <unordered_map>

#include "compiler/ir/graph.h"

namespace kiln {

// Works out, while a graph is being built, the values that depend on literals alone.
class KnownValues {
 public:
  // Null if the value depends on an input or a weight, or would take too long to work out. The
  // tensor lives as long as this object.
  const Tensor* Find(Value value);

 private:
  std::unordered_map<const Node*, std::optional<Tensor>> values_;
};

}  // namespace kiln
