#include "compiler/onnx/states.h"

#include <onnx/onnx_pb.h>

#include <algorithm>
#include <map>
#include <set>

#include "compiler/ir/ranges.h"
#include "compiler/ir/scanner.h"

namespace kiln::compiler {
namespace {

using Names = std::vector<std::string>;

// The stripped model has a property for each state. Its key is this and the input's name, and its
// value is the output's name.
constexpr std::string_view kStatePrefix = "kiln.state:";

Names NamesOf(const google::protobuf::RepeatedPtrField<onnx::ValueInfoProto>& ports) {
  Names names;
  for (const onnx::ValueInfoProto& port : ports) names.push_back(port.name());
  return names;
}

bool IsAmong(const std::string& name, const Names& names) {
  return std::ranges::count(names, name) > 0;
}

// Exporters pair past_key_values.0.key with present.0.key or with present_key_values.0.key, and
// past_0 with present_0.
std::map<std::string, std::string> PairsByName(const Names& inputs, const Names& outputs) {
  std::map<std::string, std::string> pairs;
  for (const std::string& input : inputs) {
    for (const std::string_view prefix : {"past", "past_key_values"}) {
      if (!input.starts_with(prefix)) continue;
      const std::string output = "present" + input.substr(prefix.size());
      if (IsAmong(output, outputs)) pairs.emplace(input, output);
    }
  }
  Require(!pairs.empty(),
          "--state auto finds no input past* with an output present*; name them as IN=OUT");
  return pairs;
}

// A name may hold "=" itself, so every way to split the request is tried.
std::pair<std::string, std::string> PairNamed(const std::string& request, const Names& inputs,
                                              const Names& outputs) {
  size_t split = request.find('=');
  Require(split != std::string::npos, "the state ", Quote(request), " must be IN=OUT or auto");
  const std::string first = request.substr(0, split);
  const std::string rest = request.substr(split + 1);
  for (; split != std::string::npos; split = request.find('=', split + 1)) {
    std::pair pair(request.substr(0, split), request.substr(split + 1));
    if (IsAmong(pair.first, inputs) && IsAmong(pair.second, outputs)) return pair;
  }
  if (IsAmong(first, inputs))
    throw InvalidInput("a state names ", Quote(rest), ", which is not an output; the outputs are ",
                       Join(outputs));
  throw InvalidInput("a state names ", Quote(first), ", which is not an input; the inputs are ",
                     Join(inputs));
}

template <typename T>
T TakeOut(std::vector<T>& items, ptrdiff_t position) {
  T item = std::move(items[position]);
  items.erase(items.begin() + position);
  return item;
}

// Returns what an open dimension of a state is known to equal, or the dimension itself.
Expr FixedSize(const Expr& size, const Expr& afterwards, const Exprs& of_inputs,
               const Dimensions& dimensions) {
  if (std::ranges::count(of_inputs, size) > 0) return size;
  Expr normal = dimensions.Normal(size);
  if (normal.is_constant()) return normal;
  // Some exporters give a cache's length the name of the new tokens' length.
  const Expr later = dimensions.Normal(afterwards);
  const bool grows =
      later != normal && normal.variable() != nullptr && later.Uses(*normal.variable());
  for (const Expr& other : of_inputs) {
    if (dimensions.Normal(other) == normal ||
        (!grows && dimensions.ByName(other) == dimensions.ByName(size)))
      return other;
  }
  return size;
}

// Returns the axis along which the output is the input and more, or -1 if that is not known.
int GrowingAxis(const Exprs& before, const Exprs& after, const Dimensions& dimensions) {
  int axis = -1;
  for (int d = 0; d < std::ssize(before); ++d) {
    const Expr gain = dimensions.Normal(after[d] - before[d]);
    if (gain == 0) continue;
    if (axis >= 0 || !ProveAtMost(0, gain)) return -1;
    axis = d;
  }
  return axis;
}

}  // namespace

void PairStates(const Names& requests, onnx::ModelProto& proto) {
  if (requests.empty()) return;
  onnx::GraphProto& graph = *proto.mutable_graph();
  Names inputs = NamesOf(graph.input());
  for (const onnx::TensorProto& tensor : graph.initializer()) std::erase(inputs, tensor.name());
  const Names outputs = NamesOf(graph.output());
  std::map<std::string, std::string> pairs;
  for (const std::string& request : requests) {
    if (request == "auto") continue;
    const auto [input, output] = PairNamed(request, inputs, outputs);
    Require(pairs.emplace(input, output).first->second == output, "the input ", Quote(input),
            " is in two states");
  }
  if (IsAmong("auto", requests)) pairs.merge(PairsByName(inputs, outputs));
  std::set<std::string> taken;
  for (const auto& [input, output] : pairs) {
    Require(taken.insert(output).second, "the output ", Quote(output), " is in two states");
    onnx::StringStringEntryProto& property = *proto.add_metadata_props();
    property.set_key(Cat(kStatePrefix, input));
    property.set_value(output);
  }
  // A cache that evicts would need a capacity from the caller. As a state it grows instead, and the
  // window still limits what is read.
  constexpr int kPastKeys = 3;
  for (onnx::NodeProto& node : *graph.mutable_node()) {
    if (node.op_type() != "GroupQueryAttention" || node.input_size() <= kPastKeys ||
        !pairs.contains(node.input(kPastKeys)))
      continue;
    for (onnx::AttributeProto& attribute : *node.mutable_attribute()) {
      if (attribute.name() == "sliding_window_cache") attribute.set_i(0);
    }
  }
}

void SetStatesApart(const onnx::ModelProto& proto, const Dimensions& dimensions, Model& model,
                    Substitution& shared) {
  Values inputs;
  Values outputs;
  for (const onnx::StringStringEntryProto& property : proto.metadata_props()) {
    if (!property.key().starts_with(kStatePrefix)) continue;
    StateTensor state{property.key().substr(kStatePrefix.size()), property.value()};
    const ptrdiff_t in =
        std::ranges::find(model.input_names, state.name) - model.input_names.begin();
    const ptrdiff_t out =
        std::ranges::find(model.output_names, state.output_name) - model.output_names.begin();
    Require(in < std::ssize(model.input_names) && out < std::ssize(model.output_names),
            "the model has no ports for the state ", Quote(state.name));
    TakeOut(model.input_names, in);
    TakeOut(model.output_names, out);
    state.type = inputs.emplace_back(TakeOut(model.graph.inputs, in)).type();
    const TensorType after = outputs.emplace_back(TakeOut(model.graph.outputs, out)).type();
    const auto may_agree = [](const Expr& x, const Expr& y) {
      return !x.is_constant() || !y.is_constant() || x == y;
    };
    Require(TakeOut(model.output_ranks, out) == state.type.rank() &&
                after.element == state.type.element &&
                std::ranges::equal(state.type.shape, after.shape, may_agree),
            "the output ", Quote(state.output_name), " is a ", after.element,
            dimensions.Show(after.shape), ", and cannot be the next run's ", Quote(state.name),
            ", which is a ", state.type.element, dimensions.Show(state.type.shape));
    state.next_shape = after.shape;
    state.axis = GrowingAxis(state.type.shape, after.shape, dimensions);
    model.states.push_back(std::move(state));
  }

  Exprs of_inputs;
  for (const Value input : model.graph.inputs)
    std::ranges::copy(Substitute(input.shape(), shared), std::back_inserter(of_inputs));
  for (const StateTensor& state : model.states) {
    for (int d = 0; d < state.type.rank(); ++d) {
      const Expr size = Substitute(state.type.shape[d], shared);
      const Expr fixed = FixedSize(size, state.next_shape[d], of_inputs, dimensions);
      if (fixed == size) continue;
      for (auto& [symbol, value] : shared) value = value == size ? fixed : value;
      shared[size.ToString()] = fixed;
    }
  }
  std::ranges::copy(inputs, std::back_inserter(model.graph.inputs));
  std::ranges::copy(outputs, std::back_inserter(model.graph.outputs));
}

}  // namespace kiln::compiler
