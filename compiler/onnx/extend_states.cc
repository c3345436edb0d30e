#include "compiler/onnx/extend_states.h"

#include <algorithm>
#include <map>
#include <numeric>
#include <optional>
#include <utility>

#include "compiler/ir/builder.h"

namespace kiln::compiler {
namespace {

// The importer renames the dimensions of a value as it learns which are equal.
Value BehindRelabels(Value value) {
  while (value.op() == Op::kRemap && value.node->attributes.contains("reshapes") &&
         value.node->exprs("index") == Variables("i", value.rank()) &&
         value.operand(0).rank() == value.rank())
    value = value.operand(0);
  return value;
}

// Returns the axis along which `update` adds rows to `state`, if that is all that it does.
std::optional<int> ExtendedAxis(const Graph& graph, const Node& update, Value state) {
  if (update.op == Op::kConcat && BehindRelabels(update.operands[0]) == state)
    return static_cast<int>(update.expr("axis").value());
  if (update.op != Op::kScatter || !update.attributes.contains("cache")) return std::nullopt;
  // GroupQueryAttention may overwrite old rows, so nothing else may need those.
  const Node* reader = update.operands[0].op() == Op::kPad ? update.operands[0].node : &update;
  const auto reads_state = [&](const auto& node) {
    return node.get() != reader && BehindRelabels(node->result()) != state &&
           std::ranges::count(node->operands, state, BehindRelabels) > 0;
  };
  if (BehindRelabels(reader->operands[0]) != state ||
      std::ranges::any_of(graph.nodes, reads_state) ||
      std::ranges::count(graph.outputs, state, BehindRelabels) > 0)
    return std::nullopt;
  return static_cast<int>(update.expr("cache").value());
}

// Returns the permutation that moves `axis` to the front or, with `back`, from there to its place.
Axes Rotation(int rank, int axis, bool back) {
  Axes order(rank);
  std::iota(order.begin(), order.end(), 0);
  std::rotate(order.begin(), order.begin() + (back ? 1 : axis), order.begin() + axis + 1);
  return order;
}

TensorType WithAxisFirst(TensorType type, int axis) {
  std::rotate(type.shape.begin(), type.shape.begin() + axis, type.shape.begin() + axis + 1);
  return type;
}

// Turns `node` into a view of `stored`, so that its readers need not change.
void MakeViewOf(Value stored, int axis, Node& node) {
  node = {Op::kTranspose,
          {stored},
          node.types,
          {{"permutation", ToExprs(Rotation(stored.rank(), axis, true))}},
          {},
          node.origin};
}

Value Extended(Builder& b, const Node& update, Value stored, int axis) {
  const bool is_concat = update.op == Op::kConcat;
  const Value rows = is_concat
                         ? b.Concat({update.operands.begin() + 1, update.operands.end()}, axis)
                         : update.operands[1];
  Values operands = {stored, b.Transpose(rows, Rotation(rows.rank(), axis, false))};
  if (!is_concat) {
    const Value places = b.Reshape(update.operands[2], {rows.shape()[0], rows.shape()[axis]});
    // The copy is made here, so that the layers can share it.
    const Value by_row = b.Transpose(places, {1, 0});
    operands.push_back(b.Make(Op::kCopy, {by_row}, by_row.type(), {{"row_major", Expr(1)}}));
  }
  return b.Make(Op::kExtend, operands, WithAxisFirst(update.type(), axis));
}

}  // namespace

void ExtendStatesInPlace(Model& model) {
  Graph& graph = model.graph;
  std::map<const Node*, size_t> extended;  // From a state's input and its update to its number.
  Values replaced;
  for (size_t i = 0; i < model.states.size(); ++i) {
    StateTensor& state = model.states[i];
    const Value input = graph.inputs[model.input_names.size() + i];
    const Value output = graph.outputs[model.output_names.size() + i];
    const Value update = BehindRelabels(output);
    if (update == input) {
      state.update = StateTensor::Update::kKeep;
    } else if (const std::optional<int> axis = ExtendedAxis(graph, *update.node, input)) {
      state.update = StateTensor::Update::kExtend;
      state.axis = *axis;
      extended[input.node] = extended[update.node] = i;
    } else {
      replaced.push_back(output);
    }
  }
  graph.outputs.resize(model.output_names.size());
  std::ranges::copy(replaced, std::back_inserter(graph.outputs));

  for (auto& node : std::exchange(graph.nodes, {})) {
    if (const auto found = extended.find(node.get()); found != extended.end()) {
      Builder b(graph, node->origin);
      const int axis = model.states[found->second].axis;
      Value& stored = graph.inputs[model.input_names.size() + found->second];
      if (node->op == Op::kInput)
        stored = b.Make(Op::kInput, {}, WithAxisFirst(node->type(), axis));
      MakeViewOf(node->op == Op::kInput ? stored : Extended(b, *node, stored, axis), axis, *node);
    }
    graph.nodes.push_back(std::move(node));
  }
}

}  // namespace kiln::compiler
