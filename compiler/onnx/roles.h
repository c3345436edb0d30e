#pragma once

#include <string>
#include <unordered_set>
#include <vector>

namespace onnx {
class GraphProto;
class TensorProto;
}  // namespace onnx

namespace kiln::compiler {

// Returns the names of the values that the importer needs at compile time, because a shape, an axis
// or an exponent is computed from them. Constant nodes must already have become initializers.
std::unordered_set<std::string> ValuesNeededAtCompileTime(const onnx::GraphProto& graph);

// Returns the initializers that are the zero points of quantised weights. One that is all zeros
// says that the quantisation is symmetric, which no retraining changes, and which saves a sum over
// the activations.
std::vector<const onnx::TensorProto*> ZeroPointsOfWeights(const onnx::GraphProto& graph);

}  // namespace kiln::compiler
