#include "compiler/partition/byte_products.h"

#include <string>

namespace kiln::compiler {
namespace {

bool IsInt8Weight(const IndexedModel& model, const std::string& value) {
  const onnx::TensorProto* tensor = model.ConstantNamed(value);
  return tensor != nullptr && tensor->data_type() == onnx::TensorProto::INT8;
}

// Returns the value that `value` is the dequantisation of, or null.
const std::string* QuantizedFormOf(const IndexedModel& model, const std::string& value) {
  const int producer = model.ProducerOf(value);
  if (producer < 0) return nullptr;
  const onnx::NodeProto& node = model.node(producer);
  return node.op_type() == "DequantizeLinear" && node.input_size() > 0 ? &node.input(0) : nullptr;
}

bool IsByteProduct(const IndexedModel& model, const onnx::NodeProto& node) {
  const std::string& op = node.op_type();
  if (op == "QLinearConv" || op == "QLinearMatMul" || op == "QGemm")
    return node.input_size() > 3 && IsInt8Weight(model, node.input(3));
  if (node.input_size() < 2) return false;
  if (op == "MatMulInteger" || op == "MatMulIntegerToFloat" || op == "DynamicQuantizeMatMul")
    return IsInt8Weight(model, node.input(1));
  if (op != "Conv" && op != "MatMul" && op != "Gemm") return false;
  const std::string* weight = QuantizedFormOf(model, node.input(1));
  return weight != nullptr && IsInt8Weight(model, *weight) &&
         QuantizedFormOf(model, node.input(0)) != nullptr;
}

}  // namespace

std::vector<int> NodesUpToByteProducts(const IndexedModel& model) {
  std::vector<bool> leads_to_one(model.size());
  std::vector<int> nodes;
  for (int node = model.size(); node-- > 0;) {
    if (!leads_to_one[node] && !IsByteProduct(model, model.node(node))) continue;
    nodes.push_back(node);
    for (const std::string& name : model.ReadBy(node)) {
      if (const int producer = model.ProducerOf(name); producer >= 0) leads_to_one[producer] = true;
    }
  }
  return nodes;
}

}  // namespace kiln::compiler
