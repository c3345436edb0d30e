#include "compiler/onnx/scope.h"

#include <onnx/defs/schema.h>

#include <algorithm>
#include <array>
#include <utility>

#include "compiler/onnx/functions.h"
#include "compiler/onnx/graph_edits.h"
#include "compiler/onnx/import.h"
#include "compiler/onnx/tensor_proto.h"
#include "compiler/operators/op_table.h"
#include "compiler/operators/regions.h"

namespace kiln::compiler {
namespace {

// A fork around one node counts 1. One around the rest of a graph, which may be most of the model,
// counts kCostOfLongFork.
constexpr int64_t kForkBudget = 4096;
constexpr int64_t kCostOfLongFork = 64;

constexpr std::array<std::string_view, 4> kOperatorsOfAnyOpset = {
    "Affine", "LayerNormalization", "ScaledTanh", "SimplifiedLayerNormalization"};
// The operators whose results have the element type of their first input, whatever it is.
constexpr std::array<std::string_view, 12> kMovingOperators = {
    "Concat",  "Expand", "Flatten", "Gather",  "Identity",  "Pad",
    "Reshape", "Slice",  "Split",   "Squeeze", "Transpose", "Unsqueeze"};

Tensor ReadTensor(const onnx::TensorProto& tensor) {
  return Tensor::FromBytes(ElementTypeOf(tensor.data_type()),
                           {tensor.dims().begin(), tensor.dims().end()}, InlineBytes(tensor));
}

OnnxAttributes ReadAttributes(const onnx::NodeProto& node) {
  OnnxAttributes attributes;
  for (const onnx::AttributeProto& from : node.attribute()) {
    OnnxAttribute& to = attributes[from.name()];
    to.integers.assign(from.ints().begin(), from.ints().end());
    to.reals.assign(from.floats().begin(), from.floats().end());
    to.strings.assign(from.strings().begin(), from.strings().end());
    if (from.type() == onnx::AttributeProto::INT) to.integers = {from.i()};
    if (from.type() == onnx::AttributeProto::FLOAT) to.reals = {from.f()};
    if (from.type() == onnx::AttributeProto::STRING) to.strings = {from.s()};
    if (from.has_t()) to.tensor = ReadTensor(from.t());
  }
  return attributes;
}

// Checks a node of the default domain against ONNX's schema. A few operators have none, and ONNX
// Runtime takes them in any opset.
void CheckAgainstSchema(const onnx::NodeProto& node, int opset) {
  if (!IsDefaultDomain(node.domain())) return;
  const onnx::OpSchema* schema = onnx::OpSchemaRegistry::Schema(node.op_type(), opset);
  if (schema == nullptr) {
    Require(std::ranges::count(kOperatorsOfAnyOpset, node.op_type()) > 0, "opset ", opset,
            " has no such operator");
    return;
  }
  if (opset < kOldestOpset &&
      schema != onnx::OpSchemaRegistry::Schema(node.op_type(), kOldestOpset)) {
    throw Unsupported("its form in opset ", opset, " is not supported; convert the model to opset ",
                      kOldestOpset, " or later");
  }
  try {
    if (!schema->Deprecated()) schema->Verify(node);
  } catch (const std::runtime_error& error) {
    // libonnx appends the node's name and place, which the caller adds in Kiln's own form.
    const std::string_view text = error.what();
    throw InvalidInput(text.substr(0, text.find('\n')));
  }
}

std::optional<int64_t> IntegerAttribute(const onnx::NodeProto& node, std::string_view name) {
  const auto found = std::ranges::find(node.attribute(), name, &onnx::AttributeProto::name);
  return found == node.attribute().end() ? std::nullopt : std::optional(found->i());
}

Values ImportFunction(const onnx::NodeProto& call, int opset, const ShapeBuilder& b,
                      const Values& inputs) {
  const OperatorBody body = BodyOfOperator(call, opset, inputs);
  Scope inner(body.graph, b, {body.opset, b.origin()});
  for (int i = 0; i < body.graph.input_size(); ++i)
    inner.Define(body.graph.input(i).name(), i < inputs.size() ? inputs[i] : Value());
  return inner.Run();
}

}  // namespace

Scope::Scope(const onnx::GraphProto& graph, const ShapeBuilder& builder, Setting setting)
    : graph_(graph), b_(builder), setting_(std::move(setting)) {
  for (const onnx::TensorProto& tensor : graph.initializer()) {
    Require(initializers_.emplace(tensor.name(), &tensor).second, "the value ",
            Quote(tensor.name()), " is defined twice");
  }
}

Scope::Scope(Scope& parent, const ShapeBuilder& builder, Capturer capture)
    : graph_(parent.graph_),
      b_(builder),
      setting_{parent.setting_.opset, parent.setting_.origin, &parent, std::move(capture)} {}

void Scope::Define(const std::string& name, Value value) {
  Require(!initializers_.contains(name) && values_.emplace(name, value).second, "the value ",
          Quote(name), " is defined twice");
}

Scope::Stretch Scope::Whole() const {
  Stretch whole{0, graph_.node_size()};
  for (const onnx::ValueInfoProto& output : graph_.output()) whole.results.push_back(output.name());
  return whole;
}

Values Scope::Run() { return RunStretch(Whole()); }

Values Scope::RunModel(Exprs& ranks) {
  Stretch whole = Whole();
  whole.ranks = &ranks;
  return RunStretch(whole);
}

Values Scope::RunStretch(const Stretch& stretch) {
  for (int i = stretch.first; i < stretch.end; ++i) {
    if (const std::optional<Expr> condition = ImportOrFork(i))
      return RunBothWays({i, stretch.end, stretch.results, stretch.ranks}, *condition);
  }
  Values results;
  for (const std::string& name : stretch.results) {
    const Value result = results.emplace_back(name.empty() ? Value() : Find(name));
    if (stretch.ranks == nullptr) continue;
    Require(static_cast<bool>(result), "an output has no name");
    if (IsSequence(result))
      throw Unsupported("output ", Quote(name), " is a sequence; only tensors are supported");
    if (const PackedType* packed = PackedTypeOfName(name)) ElementTypeOf(packed->number);
    stretch.ranks->emplace_back(result.rank());
  }
  return results;
}

std::optional<Expr> Scope::ImportOrFork(int position) {
  const onnx::NodeProto& node = graph_.node(position);
  try {
    try {
      ImportNode(node);
    } catch (const Fork& fork) {
      if (fork.changes_rank) throw;
      const Values results = RunBothWays(
          {position, position + 1, {node.output().begin(), node.output().end()}}, fork.condition);
      for (int i = 0; i < node.output_size(); ++i) {
        if (results[i]) Define(node.output(i), results[i]);
      }
    }
    return std::nullopt;
  } catch (const Fork& fork) {
    return fork.condition;
  }
}

Values Scope::RunBothWays(const Stretch& stretch, const Expr& condition) {
  OnnxNode n(BuilderFor(graph_.node(stretch.first)), {});
  int64_t& forks = b_.knowledge().model.forks;
  forks += stretch.end - stretch.first > 1 ? kCostOfLongFork : 1;
  if (forks > kForkBudget)
    throw Unsupported("node ", n.origin(),
                      ": too many ranks and axes are known only at run time; fix dimensions with "
                      "--shape or --dim");
  Stretch named = stretch;
  std::erase(named.results, "");
  std::array<Exprs, 2> ranks;
  const auto branch = [&](Body& body, bool then) {
    Exprs own;
    named.ranks = stretch.ranks == nullptr ? nullptr : &own;
    Values results = Scope(*this, body.node(), [&](Value outer) {
                       return body.Capture(outer);
                     }).RunStretch(named);
    ranks[then ? 0 : 1] = own;
    return results;
  };
  Values results = BuildIf(n, condition, branch, stretch.ranks != nullptr);
  for (size_t i = 0; i < stretch.results.size(); ++i) {
    if (stretch.results[i].empty())
      results.insert(results.begin() + static_cast<ptrdiff_t>(i), Value());
  }
  for (size_t i = 0; stretch.ranks != nullptr && i < results.size(); ++i) {
    // An invalid branch has no ranks.
    stretch.ranks->push_back(Choose(IsLess(0, condition), ranks[ranks[0].empty() ? 1 : 0].at(i),
                                    ranks[ranks[1].empty() ? 0 : 1].at(i)));
  }
  return results;
}

Value Scope::Initializer(const onnx::TensorProto& tensor) {
  Builder b(b_.graph());
  const Exprs shape(tensor.dims().begin(), tensor.dims().end());
  const PackedType* packed = PackedTypeOf(tensor.data_type());
  const TensorType type =
      packed == nullptr
          ? TensorType{ElementTypeOf(tensor.data_type()), shape}
          : TensorType{ElementType::kUint8, {PackedBytes(*packed, Product(shape).value())}};
  const Value stored =
      tensor.external_data_size() == 0
          ? b.Constant(Tensor::FromBytes(type.element, ValuesOf(type.shape), InlineBytes(tensor)))
          : b.Make(Op::kWeight, {}, type,
                   {{"index", Expr(std::stoll(tensor.external_data(0).value()))}});
  if (packed == nullptr) return stored;
  const Value decoded = Decode(b, stored, *packed, shape);
  b_.knowledge().undecoded[decoded] = stored;
  return decoded;
}

// An initializer of an enclosing graph is made anew where it is used, so that it stays a weight.
Value Scope::Find(const std::string& name) {
  if (const auto found = values_.find(name); found != values_.end()) return found->second;
  for (const Scope* scope = this; scope != nullptr; scope = scope->setting_.parent) {
    if (const auto found = scope->initializers_.find(name); found != scope->initializers_.end()) {
      initializers_.insert(*found);
      return values_[name] = Initializer(*found->second);
    }
    if (scope->missing_.contains(name)) throw Unsupported(scope->missing_.at(name));
    if (scope->values_.contains(name)) return setting_.capture(setting_.parent->Find(name));
  }
  throw InvalidInput("the value ", Quote(name), " is used, and nothing defines it");
}

const PackedType* Scope::PackedTypeOfName(const std::string& name) const {
  if (const auto found = packed_types_.find(name); found != packed_types_.end())
    return found->second;
  if (const auto found = initializers_.find(name); found != initializers_.end())
    return PackedTypeOf(found->second->data_type());
  return values_.contains(name) || setting_.parent == nullptr
             ? nullptr
             : setting_.parent->PackedTypeOfName(name);
}

const PackedType* Scope::PackedResultOf(const onnx::NodeProto& node) const {
  const auto of_input = [&](int i) {
    return i < node.input_size() ? PackedTypeOfName(node.input(i)) : nullptr;
  };
  const std::string& op = node.op_type();
  if (op == "Cast") return PackedTypeOf(IntegerAttribute(node, "to").value_or(0));
  if (op == "CastLike") return of_input(1);
  if (op == "QuantizeLinear")
    return of_input(2) != nullptr
               ? of_input(2)
               : PackedTypeOf(IntegerAttribute(node, "output_dtype").value_or(0));
  return std::ranges::count(kMovingOperators, op) > 0 ? of_input(0) : nullptr;
}

Values Scope::ImportAttribute(const onnx::NodeProto& node, const std::string& name,
                              const ShapeBuilder& b, const Values& inputs,
                              const Capturer& capture) {
  const auto attribute = std::ranges::find(node.attribute(), name, &onnx::AttributeProto::name);
  Require(attribute != node.attribute().end() && attribute->g().input_size() == inputs.size(), "'",
          name, "' must be a graph with ", inputs.size(), " inputs");
  Scope inner(attribute->g(), b, {setting_.opset, setting_.origin, this, capture});
  for (int i = 0; i < inputs.size(); ++i) inner.Define(attribute->g().input(i).name(), inputs[i]);
  Values outputs = inner.Run();
  Require(std::ranges::count(outputs, Value()) == 0, "an output of '", name, "' has no name");
  return outputs;
}

void Scope::Translate(const onnx::NodeProto& proto, ShapeBuilder& b) {
  Require(++b.knowledge().model.nodes <= kMaxImportedNodes,
          "with its loops written out, the model is past the limit of ", kMaxImportedNodes,
          " nodes");
  const OpRow* row = FindOp(proto.domain(), proto.op_type());
  if (row == nullptr) throw Unsupported("it needs the operator ", proto.op_type());
  const int opset =
      static_cast<int>(IntegerAttribute(proto, kOpsetAttribute).value_or(setting_.opset));
  if (setting_.origin.empty()) CheckAgainstSchema(proto, opset);
  NodeDescription description{opset, {}, ReadAttributes(proto), proto.output_size()};
  for (const std::string& name : proto.input()) {
    description.inputs.push_back(name.empty() ? Value() : b.Simplest(Find(name)));
    description.input_names.push_back(setting_.origin.empty() ? name : "");
    description.packed_types.push_back(PackedTypeOfName(name));
  }
  description.import_graph = [&](const std::string& attribute, ShapeBuilder& inner,
                                 const Values& inputs, const Capturer& capture) {
    return attribute.empty() ? ImportFunction(proto, opset, inner, inputs)
                             : ImportAttribute(proto, attribute, inner, inputs, capture);
  };
  OnnxNode node(b, std::move(description));
  const Values results = row->Translate(node);
  for (int i = 0; i < proto.output_size(); ++i) {
    const std::string& name = proto.output(i);
    if (name.empty()) continue;
    if (i >= results.size() || !results[i]) {
      missing_[name] =
          Cat("the output ", Quote(name), " of node ", b.origin(), " is not supported",
              node.Has("classlabels_strings")
                  ? ", because it holds strings; choose the other outputs with --output"
                  : "");
      continue;
    }
    Define(name, b.Simplest(results[i]));
    if (const PackedType* packed = PackedResultOf(proto)) packed_types_[name] = packed;
  }
}

ShapeBuilder Scope::BuilderFor(const onnx::NodeProto& proto) const {
  return {Builder(b_.graph(), setting_.origin.empty() ? OriginOf(proto) : setting_.origin),
          b_.knowledge()};
}

void Scope::ImportNode(const onnx::NodeProto& proto) {
  ShapeBuilder b = BuilderFor(proto);
  try {
    Translate(proto, b);
  } catch (const Error& error) {
    if (!setting_.origin.empty()) throw;
    throw Error(error.kind(), b.dimensions().WithNames(error.what())).In("node " + b.origin());
  } catch (const std::out_of_range&) {
    throw InvalidInput("node ", b.origin(), ": an input has too few axes or elements");
  }
}

}  // namespace kiln::compiler
