#include "compiler/onnx/graph_edits.h"

#include <onnx/inliner/inliner.h>
#include <onnx/onnx_pb.h>

#include <algorithm>
#include <map>
#include <ranges>
#include <unordered_set>

#include "base/error.h"
#include "compiler/ir/scanner.h"

namespace kiln::compiler {
namespace {

constexpr int kDeepestCall = 100;

using Nodes = google::protobuf::RepeatedPtrField<onnx::NodeProto>;

// Counts the nodes that a model would have after inlining. libonnx's inliner has no limits of its
// own, and a few nested calls can expand to billions of nodes.
class CallCounter {
 public:
  explicit CallCounter(const onnx::ModelProto& model) {
    for (const onnx::FunctionProto& function : model.functions())
      functions_[{function.domain(), function.name(), function.overload()}] = &function;
  }

  int64_t Count(const Nodes& nodes, int depth) {
    Require(depth < kDeepestCall, "the model's functions call themselves, or nest more than ",
            kDeepestCall, " deep");
    int64_t count = 0;
    for (const onnx::NodeProto& node : nodes) {
      ++count;
      for (const onnx::AttributeProto& attribute : node.attribute())
        count += attribute.has_g() ? Count(attribute.g().node(), depth + 1) : 0;
      if (const auto found = functions_.find({node.domain(), node.op_type(), node.overload()});
          found != functions_.end()) {
        if (!sizes_.contains(found->second))
          sizes_.emplace(found->second, Count(found->second->node(), depth + 1));
        count += sizes_[found->second];
      }
      Require(count <= kMaxImportedNodes,
              "with its functions written out, the model is past the limit of ", kMaxImportedNodes,
              " nodes");
    }
    return count;
  }

 private:
  std::map<std::tuple<std::string, std::string, std::string>, const onnx::FunctionProto*>
      functions_;
  std::map<const onnx::FunctionProto*, int64_t> sizes_;
};

void AddNamesRead(const onnx::NodeProto& node, std::unordered_set<std::string>& names) {
  names.insert(node.input().begin(), node.input().end());
  for (const onnx::AttributeProto& attribute : node.attribute()) {
    for (const onnx::NodeProto& inner : attribute.g().node()) AddNamesRead(inner, names);
    for (const onnx::ValueInfoProto& output : attribute.g().output()) names.insert(output.name());
  }
}

template <typename List, typename Keep>
void Filter(List& list, const Keep& keep) {
  List kept;
  for (auto& item : list) {
    if (keep(item)) *kept.Add() = std::move(item);
  }
  list.Swap(&kept);
}

}  // namespace

void InlineFunctions(onnx::ModelProto& model) {
  if (model.functions_size() == 0) return;
  CallCounter(model).Count(model.graph().node(), 0);
  try {
    onnx::inliner::InlineLocalFunctions(model, true);
  } catch (const std::exception& error) {
    throw InvalidInput("cannot inline the model's functions: ", error.what());
  }
}

void KeepOnly(const std::vector<std::string>& outputs, onnx::GraphProto& graph) {
  std::unordered_set<std::string> needed(outputs.begin(), outputs.end());
  std::unordered_set<std::string> defined;
  std::unordered_set<const onnx::NodeProto*> kept;
  for (const onnx::NodeProto& node : graph.node() | std::views::reverse) {
    defined.insert(node.output().begin(), node.output().end());
    if (std::ranges::none_of(node.output(), [&](const std::string& name) {
          return !name.empty() && needed.contains(name);
        }))
      continue;
    kept.insert(&node);
    AddNamesRead(node, needed);
  }
  for (const onnx::ValueInfoProto& input : graph.input()) defined.insert(input.name());
  for (const onnx::TensorProto& tensor : graph.initializer()) defined.insert(tensor.name());
  std::vector<std::string> declared;
  for (const onnx::ValueInfoProto& output : graph.output()) declared.push_back(output.name());
  graph.clear_output();
  for (const std::string& name : outputs) {
    Require(!name.empty() && defined.contains(name), "there is no value ", Quote(name),
            " to output; the model's own outputs are ", Join(declared));
    graph.add_output()->set_name(name);
  }
  Filter(*graph.mutable_node(), [&](const onnx::NodeProto& node) { return kept.contains(&node); });
  Filter(*graph.mutable_input(), [&](const auto& input) { return needed.contains(input.name()); });
  Filter(*graph.mutable_initializer(),
         [&](const auto& tensor) { return needed.contains(tensor.name()); });
}

}  // namespace kiln::compiler
