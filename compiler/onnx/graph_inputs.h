#pragma once

#include <string>
#include <vector>

#include "compiler/onnx/dimensions.h"
#include "compiler/onnx/import.h"

namespace onnx {
class GraphProto;
}

namespace kiln::compiler {

struct GraphInput {
  std::string name;
  TensorType type;
};

// Returns the graph's inputs, other than those that are initializers. A dimension that `fixed`
// leaves open becomes a symbol, and dimensions of the same name share one. Throws an invalid-input
// error if `fixed` names an unknown input or dimension, or contradicts the model.
std::vector<GraphInput> InputsOf(const onnx::GraphProto& graph, const InputShapes& fixed,
                                 Dimensions& dimensions);

}  // namespace kiln::compiler
