// Edits that are made to an ONNX model before its weights are stripped.
#pragma once

#include <string>
#include <unordered_set>
#include <vector>

namespace onnx {
class GraphProto;
class NodeProto;
class TensorProto;
}  // namespace onnx

namespace kiln::compiler {

inline constexpr int64_t kMaxImportedNodes = 2'000'000;

// Returns the name that messages use for a node, in quotes. Many exporters leave nodes unnamed, so
// the name of the first output is the fallback. OriginOf puts the node's operator in front.
std::string NodeName(const onnx::NodeProto& node);
std::string OriginOf(const onnx::NodeProto& node);

// Adds the names that a node reads from its own graph or the graphs around it.
void AddNamesRead(const onnx::NodeProto& node, std::unordered_set<std::string>& names);

// Moves the value of a Constant node into `tensor`. Returns false, and leaves the node alone, if it
// is not a Constant or if its attribute is of another kind, such as a string or a sparse tensor.
bool ConstantToTensor(onnx::NodeProto& node, onnx::TensorProto& tensor);

// Puts each node after those whose results it reads, in nested graphs too, and otherwise keeps
// their order. Throws an invalid-input error if there is a cycle.
void SortNodes(onnx::GraphProto& graph);
// Turns the named initializers into inputs. Their values stay, under names with kDefaultPrefix.
void MakeOverridable(const std::vector<std::string>& names, onnx::GraphProto& graph);

// Makes the named values the graph's outputs, and drops the nodes, inputs and initializers that
// they do not need. Throws an invalid-input error if the graph has no value of such a name.
void KeepOnly(const std::vector<std::string>& outputs, onnx::GraphProto& graph);

}  // namespace kiln::compiler
