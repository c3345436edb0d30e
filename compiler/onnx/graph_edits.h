// Edits that are made to an ONNX model before its weights are stripped.
#pragma once

#include <string>
#include <vector>

namespace onnx {
class GraphProto;
class ModelProto;
}  // namespace onnx

namespace kiln::compiler {

inline constexpr int64_t kMaxImportedNodes = 2'000'000;

// Replaces each call of one of the model's own functions by its body. Throws an invalid-input error
// if the functions are recursive or would expand to more than kMaxImportedNodes nodes.
void InlineFunctions(onnx::ModelProto& model);

// Makes the named values the graph's outputs, and drops the nodes, inputs and initializers that
// they do not need. Throws an invalid-input error if the graph has no value of such a name.
void KeepOnly(const std::vector<std::string>& outputs, onnx::GraphProto& graph);

}  // namespace kiln::compiler
