// Edits that are made to an ONNX model before its weights are stripped.
#pragma once

#include <string>
#include <vector>

namespace onnx {
class GraphProto;
class NodeProto;
}  // namespace onnx

namespace kiln::compiler {

inline constexpr int64_t kMaxImportedNodes = 2'000'000;

// Returns the name that messages use for a node, in quotes. Many exporters leave nodes unnamed, so
// the name of the first output is the fallback. OriginOf puts the node's operator in front.
std::string NodeName(const onnx::NodeProto& node);
std::string OriginOf(const onnx::NodeProto& node);

// Puts each node after those whose results it reads, in nested graphs too, and otherwise keeps
// their order. Throws an invalid-input error if there is a cycle.
void SortNodes(onnx::GraphProto& graph);
// Turns the named initializers into inputs. Their values stay, under names with kDefaultPrefix.
void MakeOverridable(const std::vector<std::string>& names, onnx::GraphProto& graph);

// Makes the named values the graph's outputs, and drops the nodes, inputs and initializers that
// they do not need. Throws an invalid-input error if the graph has no value of such a name.
void KeepOnly(const std::vector<std::string>& outputs, onnx::GraphProto& graph);

}  // namespace kiln::compiler
