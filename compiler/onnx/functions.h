// Functions: those that a model defines itself, and those by which ONNX defines some operators.
#pragma once

#include <onnx/onnx_pb.h>

#include <optional>
#include <string_view>

#include "compiler/ir/graph.h"

namespace kiln::compiler {

// The attribute that gives the opset of a node from a function whose opset is not the model's.
// ONNX's schemas ignore attributes whose names start with two underscores.
inline constexpr std::string_view kOpsetAttribute = "__kiln_opset";

// Returns the highest version of ONNX's own operators among the imports, or nothing if there is
// none.
std::optional<int64_t> DefaultOpsetIn(
    const google::protobuf::RepeatedPtrField<onnx::OperatorSetIdProto>& imports);

// Returns the version of ONNX's own operators that the model is imported with. Throws if Kiln does
// not know that version.
int DefaultOpset(const onnx::ModelProto& model);

// Replaces each call of one of the model's own functions by its body. Throws an invalid-input error
// if the functions are recursive or would expand to more than kMaxImportedNodes nodes.
void InlineFunctions(onnx::ModelProto& model);

// The graph by which ONNX defines an operator, for one node. Its inputs and outputs are the node's.
struct OperatorBody {
  onnx::GraphProto graph;
  int opset;
};
// Throws an unsupported error if ONNX has no such definition for these inputs.
OperatorBody BodyOfOperator(const onnx::NodeProto& node, int opset, const Values& inputs);

}  // namespace kiln::compiler
