#include "compiler/onnx/roles.h"

#include <onnx/onnx_pb.h>

#include <algorithm>
#include <map>
#include <unordered_map>
#include <vector>

#include "compiler/operators/op_table.h"

namespace kiln::compiler {
namespace {

// Treats the names of all nested graphs as one namespace. If sibling graphs reuse a name, the only
// effect is that more constants are kept out of the weights.
class RoleFinder {
 public:
  std::unordered_set<std::string> Run(const onnx::GraphProto& graph) {
    Walk(graph);
    std::unordered_set<std::string> needed;
    while (!wanted_.empty()) {
      const std::string name = std::move(wanted_.back());
      wanted_.pop_back();
      if (needed.insert(name).second)
        std::ranges::copy(sources_[name], std::back_inserter(wanted_));
    }
    return needed;
  }

 private:
  void Walk(const onnx::GraphProto& graph) {
    for (const onnx::TensorProto& tensor : graph.initializer()) {
      knowable_.insert(tensor.name());
      if (std::ranges::all_of(tensor.dims(), [](int64_t d) { return d == 1; }))
        scalars_.insert(tensor.name());
    }
    for (const onnx::NodeProto& node : graph.node()) {
      const OpRow* row = FindOp(node.domain(), node.op_type());
      if (row == nullptr) continue;
      // Attention can be one kernel only if it is known what takes the place of its NaNs.
      if (node.op_type() == "IsNaN") nan_tests_.insert(node.output().begin(), node.output().end());
      if (node.op_type() == "Where" && node.input_size() > 1 &&
          nan_tests_.contains(node.input(0)) && scalars_.contains(node.input(1)))
        wanted_.push_back(node.input(1));
      bool known = true;
      for (int i = 0; i < node.input_size(); ++i) {
        const std::string& name = node.input(i);
        const Role role = row->RoleOf(i);
        if (role == Role::kKnown || (role == Role::kKnownIfScalar && scalars_.contains(name)))
          wanted_.push_back(name);
        known &= role == Role::kTypeOnly || name.empty() || knowable_.contains(name);
      }
      for (const onnx::AttributeProto& attribute : node.attribute()) {
        if (attribute.has_g()) known &= WalkBody(node, attribute.g());
      }
      if (known) knowable_.insert(node.output().begin(), node.output().end());
      // A size that depends on data is read at run time, so the weights behind it stay weights.
      // Concat is the exception, because it may join such a size with constant ones that are
      // needed.
      for (int i = 0; i < node.input_size() && (known || node.op_type() == "Concat"); ++i) {
        if (row->RoleOf(i) == Role::kTypeOnly) continue;
        for (const std::string& output : node.output()) sources_[output].push_back(node.input(i));
      }
    }
  }

  // Returns whether all of the body's outputs can be known at compile time.
  bool WalkBody(const onnx::NodeProto& node, const onnx::GraphProto& body) {
    const bool loop = node.op_type() == "Loop";
    for (int i = 0; i < body.input_size(); ++i) {
      const std::string& name = body.input(i).name();
      if (i < node.input_size()) sources_[name].push_back(node.input(i));
      if (loop && i > 0 && i <= body.output_size())
        sources_[name].push_back(body.output(i - 1).name());
      if (loop && (i < 2 || (i < node.input_size() && knowable_.contains(node.input(i)))))
        knowable_.insert(name);
    }
    Walk(body);
    const int first = loop ? 1 : 0;
    if (loop && body.output_size() > 0) wanted_.push_back(body.output(0).name());
    for (int i = 0; i < node.output_size() && first + i < body.output_size(); ++i)
      sources_[node.output(i)].push_back(body.output(first + i).name());
    return std::ranges::all_of(
        body.output(), [&](const auto& output) { return knowable_.contains(output.name()); });
  }

  std::unordered_set<std::string> knowable_;  // Values that can be known at compile time.
  std::unordered_set<std::string> scalars_;
  std::unordered_set<std::string> nan_tests_;
  std::unordered_map<std::string, std::vector<std::string>> sources_;
  std::vector<std::string> wanted_;
};

}  // namespace

std::unordered_set<std::string> ValuesNeededAtCompileTime(const onnx::GraphProto& graph) {
  return RoleFinder().Run(graph);
}

std::vector<const onnx::TensorProto*> ZeroPointsOfWeights(const onnx::GraphProto& graph) {
  // The positions of the weight and of its zero point among the inputs.
  const std::map<std::string, std::pair<int, int>> positions = {{"ConvInteger", {1, 3}},
                                                                {"DequantizeLinear", {0, 2}},
                                                                {"DynamicQuantizeMatMul", {1, 3}},
                                                                {"MatMulInteger", {1, 3}},
                                                                {"MatMulIntegerToFloat", {1, 5}},
                                                                {"QAttention", {1, 7}},
                                                                {"QGemm", {3, 5}},
                                                                {"QLinearConv", {3, 5}},
                                                                {"QLinearMatMul", {3, 5}}};
  std::unordered_map<std::string, const onnx::TensorProto*> signed_bytes;
  for (const onnx::TensorProto& tensor : graph.initializer()) {
    if (tensor.data_type() == onnx::TensorProto::INT8) signed_bytes[tensor.name()] = &tensor;
  }
  std::vector<const onnx::TensorProto*> zero_points;
  for (const onnx::NodeProto& node : graph.node()) {
    const auto found = positions.find(node.op_type());
    if (found == positions.end() || found->second.second >= node.input_size()) continue;
    const auto zero_point = signed_bytes.find(node.input(found->second.second));
    if (zero_point != signed_bytes.end() && zero_point->second->dims_size() <= 1 &&
        signed_bytes.contains(node.input(found->second.first)))
      zero_points.push_back(zero_point->second);
  }
  return zero_points;
}

}  // namespace kiln::compiler
