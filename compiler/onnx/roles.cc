#include "compiler/onnx/roles.h"

#include <onnx/onnx_pb.h>

#include <algorithm>
#include <unordered_map>
#include <vector>

#include "compiler/onnx/op_table.h"

namespace kiln {
namespace {

// Names are taken as one space across nested graphs. Where siblings share one, more is kept.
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
      // A size that depends on data is read at run time, and the weights behind it stay weights.
      // But it may be joined with fixed sizes.
      for (int i = 0; i < node.input_size() && (known || node.op_type() == "Concat"); ++i) {
        if (row->RoleOf(i) == Role::kTypeOnly) continue;
        for (const std::string& output : node.output()) sources_[output].push_back(node.input(i));
      }
    }
  }

  // Returns whether all that it gives is knowable.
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

  std::unordered_set<std::string> knowable_;  // Without running the model.
  std::unordered_set<std::string> scalars_;
  std::unordered_map<std::string, std::vector<std::string>> sources_;
  std::vector<std::string> wanted_;
};

}  // namespace

std::unordered_set<std::string> ValuesNeededAtCompileTime(const onnx::GraphProto& graph) {
  return RoleFinder().Run(graph);
}

}  // namespace kiln
