#pragma once

#include <string>
#include <vector>

#include "compiler/onnx/import.h"
#include "compiler/operators/dimensions.h"

namespace onnx {
class GraphProto;
}

namespace kiln::compiler {

struct GraphInput {
  std::string name;
  TensorType type;
};

// Returns the graph's inputs, other than those that are initializers. A dimension that `fixed`
// leaves open becomes a new symbol, or the one that `shared` maps that symbol to. Throws an
// invalid-input error if `fixed` names an unknown input or dimension, or contradicts the model.
std::vector<GraphInput> InputsOf(const onnx::GraphProto& graph, const InputShapes& fixed,
                                 const Substitution& shared, SymbolTable& symbols);

// Writes the fixed sizes into the types of the graph's inputs. It throws as InputsOf does about
// `fixed`, and takes inputs of any type.
void WriteFixedShapes(const InputShapes& fixed, onnx::GraphProto& graph);

}  // namespace kiln::compiler
