#include "compiler/onnx/regions.h"

#include <algorithm>
#include <set>

namespace kiln::compiler {
namespace {

void RequireTensors(const Values& values) {
  if (std::ranges::any_of(values, IsSequence))
    throw Unsupported(
        "a sequence may pass only through control flow that is known at compile time");
}

// Replaces each dimension in which `type` differs from `other` by a new symbol, which is added to
// `defines`, unless it is such a symbol already. Returns whether any was replaced.
bool Generalize(TensorType& type, const TensorType& other, Dimensions& dimensions, Exprs& defines) {
  Require(type.element == other.element, "a value is ", type.element, " on one path and ",
          other.element, " on another");
  if (type.rank() != other.rank())
    throw Unsupported("a value has rank ", type.rank(), " on one path and ", other.rank(),
                      " on another");
  const size_t before = defines.size();
  for (int d = 0; d < type.rank(); ++d) {
    if (type.shape[d] != other.shape[d] && std::ranges::count(defines, type.shape[d]) == 0)
      type.shape[d] = defines.emplace_back(dimensions.NewSymbol());
  }
  return defines.size() > before;
}

// A stacked value must have the same shape in all iterations. Each size that might vary becomes a
// symbol that outlives the loop, and is checked against the previous iteration's.
Value WithSteadyShape(OnnxNode& outer, OnnxNode& inner, Value value, const Expr& counter) {
  Exprs shape = value.shape();
  for (Expr& size : shape) {
    std::set<std::string> symbols;
    size.CollectVariables(symbols);
    if (std::ranges::all_of(symbols, [&](const std::string& name) {
          return SymbolNumber(name) < SymbolNumber(counter.ToString());
        }))
      continue;
    const Expr steady = outer.dimensions().NewSymbol();
    outer.Append({.op = Op::kDefine, .attributes = {{"symbol", steady}, {"value", Expr(0)}}});
    inner.RequireAtMost(Min(counter, 1), IsEqual(size, steady),
                        "a scan output must have the same shape in every iteration");
    inner.Append({.op = Op::kDefine, .attributes = {{"symbol", steady}, {"value", size}}});
    size = steady;
  }
  return inner.Remap(value, shape, Variables("i", shape.size()));
}

Values ResultsOf(Node* node) {
  Values results;
  for (int i = 0; i < node->types.size(); ++i) results.push_back(node->result(i));
  return results;
}

}  // namespace

Body::Body(OnnxNode& outer)
    : outer_(outer), knowledge_{outer.dimensions()}, inner_(outer.Within(graph_, knowledge_)) {}

Value Body::Capture(Value outer) {
  if (!outer) return outer;
  if (const auto found = copies_.find(outer); found != copies_.end()) return found->second;
  return copies_[outer] = CaptureOnce(outer);
}

Value Body::CaptureOnce(Value outer) {
  const bool remade =
      IsSequence(outer) || BehindViews(outer).op() == Op::kWeight || outer.op() == Op::kIota;
  if (remade) {
    Values operands;
    for (const Value operand : outer.node->operands) operands.push_back(Capture(operand));
    return IsSequence(outer) ? inner_.Sequence(operands) : inner_.Copy(*outer.node, operands);
  }
  KnownValues& known = outer_.knowledge().values;
  if (const Tensor* tensor = known.Find(outer)) return inner_.Constant(*tensor);
  captured_.push_back(outer);
  const Value input = inner_.Input(outer.type().Plain());
  if (KnownValues::CanFollow(outer)) knowledge_.values.Follow(input) = known.Follow(outer);
  return input;
}

Values Body::Import(const std::string& attribute, const Values& inputs) {
  return inner_.ImportGraph(attribute, inputs, [this](Value outer) { return Capture(outer); });
}

void Body::AttachTo(Node& holder, const Values& outputs) {
  graph_.outputs = outputs;
  holder.operands.insert(holder.operands.end(), captured_.begin(), captured_.end());
  holder.regions.push_back(std::move(graph_));
}

Values BuildIf(OnnxNode& n, const Expr& condition,
               const std::function<Values(Body&, bool)>& build) {
  Node node{.op = Op::kIf};
  for (const bool then : {true, false}) {
    Body body(n);
    const Values outputs = build(body, then);
    RequireTensors(outputs);
    body.AttachTo(node, outputs);
  }
  Require(node.regions[0].outputs.size() == node.regions[1].outputs.size(),
          "the branches differ in their number of outputs");
  Exprs defines;
  for (size_t i = 0; i < node.regions[0].outputs.size(); ++i) {
    Generalize(node.types.emplace_back(node.regions[0].outputs[i].type().Plain()),
               node.regions[1].outputs[i].type(), n.dimensions(), defines);
  }
  node.attributes = {{"condition", condition}, {"defines", defines}};
  return ResultsOf(n.Append(std::move(node)));
}

Values BuildLoop(OnnxNode& n, const Expr& limit, const Expr& start, const Values& initial,
                 const BuildIteration& build) {
  RequireTensors(initial);
  const Expr counter = n.dimensions().NewSymbol();
  Node node{.op = Op::kLoop, .operands = initial};
  for (const Value value : initial) node.types.push_back(value.type().Plain());
  Exprs defines;
  Iteration iteration;
  while (node.regions.empty()) {
    Body body(n);
    Values carried;
    for (const TensorType& type : node.types) carried.push_back(body.node().Input(type));
    iteration = build(body, counter, carried);
    RequireTensors(iteration.carried);
    RequireTensors(iteration.stacked);
    bool changed = false;
    for (size_t i = 0; i < carried.size(); ++i)
      changed |= Generalize(node.types[i], iteration.carried.at(i).type(), n.dimensions(), defines);
    if (changed) continue;
    Values outputs = iteration.carried;
    for (const Value value : iteration.stacked) {
      outputs.push_back(WithSteadyShape(n, body.node(), value, counter));
      node.types.push_back({value.element(), Joined({{counter}, outputs.back().shape()})});
    }
    body.AttachTo(node, outputs);
  }
  node.attributes = {{"carried", Expr(std::ssize(initial))},
                     {"limit", limit},
                     {"start", start},
                     {"again", iteration.again},
                     {"counter", counter},
                     {"running", n.dimensions().NewSymbol()},
                     {"defines", defines}};
  Values results = ResultsOf(n.Append(std::move(node)));
  for (size_t i = initial.size(); i < results.size() && start == 1 && iteration.again == 1; ++i) {
    results[i] =
        n.Remap(results[i], Resized(results[i].shape(), 0, n.dimensions().Normal(Max(limit, 0))),
                Variables("i", results[i].rank()));
  }
  return results;
}

}  // namespace kiln::compiler
