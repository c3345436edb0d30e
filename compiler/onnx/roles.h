#pragma once

#include <string>
#include <unordered_set>

namespace onnx {
class GraphProto;
}

namespace kiln {

// The names of the values that the importer will have to know, because a shape, an axis or an
// exponent is computed from them. Needs Constant nodes to have become initializers.
std::unordered_set<std::string> ValuesNeededAtCompileTime(const onnx::GraphProto& graph);

}  // namespace kiln
