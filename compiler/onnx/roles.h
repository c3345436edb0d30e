#pragma once

#include <string>
#include <unordered_set>

namespace onnx {
class GraphProto;
}

namespace kiln::compiler {

// Returns the names of the values that the importer needs at compile time, because a shape, an axis
// or an exponent is computed from them. Constant nodes must already have become initializers.
std::unordered_set<std::string> ValuesNeededAtCompileTime(const onnx::GraphProto& graph);

}  // namespace kiln::compiler
