#include "compiler/partition/infer_types.h"

#include <onnx/shape_inference/implementation.h>

#include <exception>

namespace kiln::compiler {
namespace {

// Inference reads the values of shapes, axes and scales, which are all small.
constexpr int64_t kLargestVectorRead = 64;

}  // namespace

void InferOutputTypes(const IndexedModel& model, int node, ModelSource& source,
                      TypesByName& types) {
  onnx::ModelProto one;
  one.set_ir_version(model.proto().ir_version());
  *one.mutable_opset_import() = model.proto().opset_import();
  onnx::GraphProto& graph = *one.mutable_graph();
  *graph.add_node() = model.node(node);
  const auto declare = [&](const std::string& name, onnx::ValueInfoProto& value) {
    value.set_name(name);
    *value.mutable_type() = types.at(name);
  };
  for (const std::string& name : model.ReadBy(node)) {
    if (const onnx::TensorProto* constant = model.ConstantNamed(name)) {
      onnx::TensorProto& tensor = *graph.add_initializer() = *constant;
      if (tensor.dims().empty() ||
          (tensor.dims_size() == 1 && tensor.dims(0) <= kLargestVectorRead))
        source.PutDataInside(tensor);
    } else if (types.contains(name)) {
      declare(name, *graph.add_input());
    } else {
      return;
    }
  }
  for (const std::string& name : model.node(node).output()) {
    if (types.contains(name)) declare(name, *graph.add_value_info());
  }
  try {
    onnx::shape_inference::InferShapes(one);
  } catch (const std::exception&) {
    return;  // The node is ONNX Runtime's to judge.
  }
  for (const onnx::ValueInfoProto& value : graph.value_info()) types[value.name()] = value.type();
}

}  // namespace kiln::compiler
