#include "compiler/onnx/roles.h"

#include <onnx/onnx_pb.h>

#include <algorithm>
#include <ranges>

#include "compiler/onnx/op_table.h"

namespace kiln {

std::unordered_set<std::string> ValuesNeededAtCompileTime(const onnx::GraphProto& graph) {
  std::unordered_set<std::string> knowable = {""};
  std::unordered_set<std::string> scalars;
  for (const onnx::TensorProto& tensor : graph.initializer()) {
    knowable.insert(tensor.name());
    if (std::ranges::all_of(tensor.dims(), [](int64_t d) { return d == 1; }))
      scalars.insert(tensor.name());
  }
  for (const onnx::NodeProto& node : graph.node()) {
    const OpRow* row = FindOp(node.domain(), node.op_type());
    bool known = row != nullptr;
    for (int i = 0; known && i < node.input_size(); ++i) {
      known = row->RoleOf(i) == Role::kTypeOnly || knowable.contains(node.input(i));
    }
    if (known) knowable.insert(node.output().begin(), node.output().end());
  }

  std::unordered_set<std::string> needed;
  for (const onnx::NodeProto& node : graph.node() | std::views::reverse) {
    const OpRow* row = FindOp(node.domain(), node.op_type());
    if (row == nullptr) continue;
    const bool result_needed =
        std::ranges::any_of(node.output(), [&](const auto& name) { return needed.contains(name); });
    for (int i = 0; i < node.input_size(); ++i) {
      const std::string& name = node.input(i);
      const Role role = row->RoleOf(i);
      const bool wanted = role == Role::kKnown ||
                          (role == Role::kKnownIfScalar && scalars.contains(name)) ||
                          (role != Role::kTypeOnly && result_needed);
      if (wanted && !name.empty() && knowable.contains(name)) needed.insert(name);
    }
  }
  return needed;
}

}  // namespace kiln
