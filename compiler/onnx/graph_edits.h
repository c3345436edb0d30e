// Changes to a model that come before its weights are taken out.
#pragma once

#include <string>
#include <vector>

namespace onnx {
class GraphProto;
class ModelProto;
}  // namespace onnx

namespace kiln {

inline constexpr int64_t kMaxImportedNodes = 2'000'000;

// Replaces each call of one of the model's own functions by its body.
void InlineFunctions(onnx::ModelProto& model);

// Makes the named values the outputs, and drops the nodes, inputs and initializers that they do
// not need.
void KeepOnly(const std::vector<std::string>& outputs, onnx::GraphProto& graph);

}  // namespace kiln
