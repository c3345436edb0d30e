#pragma once

#include <onnx/onnx_pb.h>

#include <functional>

#include "compiler/ir/tensor.h"

namespace kiln::compiler {

// Returns the value of a tensor attribute, wherever in the model's files its data is.
using TensorReader = std::function<Tensor(const onnx::TensorProto&)>;

// The operators of `ai.onnx.ml` keep what was learned in attributes. This moves that into
// initializers, so that it becomes weights, and OnnxNode::Learned finds it by the attribute's name.
// Trees are converted as FlattenForest describes.
void TurnAttributesIntoWeights(onnx::GraphProto& graph, const TensorReader& read);

}  // namespace kiln::compiler
