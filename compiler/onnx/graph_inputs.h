#pragma once

#include <string>
#include <vector>

#include "compiler/onnx/dimensions.h"
#include "compiler/onnx/import.h"

namespace onnx {
class GraphProto;
}

namespace kiln {

struct GraphInput {
  std::string name;
  TensorType type;
};

// The inputs that are not initializers. A dimension that `fixed` leaves open becomes a symbol, the
// same one wherever it has the same name.
std::vector<GraphInput> InputsOf(const onnx::GraphProto& graph, const InputShapes& fixed,
                                 Dimensions& dimensions);

}  // namespace kiln
