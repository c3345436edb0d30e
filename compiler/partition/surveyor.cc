#include "compiler/partition/surveyor.h"

#include <algorithm>
#include <span>

#include "compiler/onnx/functions.h"
#include "compiler/operators/element_types.h"

namespace kiln::compiler {
namespace {

onnx::ModelProto ParsedModel(std::string_view bytes) {
  onnx::ModelProto proto;
  Require(proto.ParseFromString(bytes), "the file is not an ONNX model");
  return proto;
}

int GainOn(const Node& node) {
  switch (node.op) {
    case Op::kMatMul:
    case Op::kConv:
    case Op::kContract:
    case Op::kAttention:
    case Op::kPackedProduct:
    case Op::kRoutine:
    case Op::kLoop:
      return kWorthACall;
    case Op::kIf: {
      int gain = 0;
      for (const Graph& branch : node.regions) {
        for (const auto& inner : branch.nodes) gain = std::max(gain, GainOn(*inner));
      }
      return gain;
    }
    default:
      // Integers are mostly shapes, and moving data is no faster here than in ONNX Runtime.
      const bool computes = IsMap(node.op) ? node.op != Op::kCopy
                                           : node.op == Op::kReduce || node.op == Op::kArgReduce ||
                                                 InfoOf(node.op).op_class == OpClass::kComposite;
      const auto is_float = [](Value x) { return InDomain(Domain::kFloats, x.element()); };
      return computes && std::ranges::any_of(node.operands, is_float) ? 1 : 0;
  }
}

}  // namespace

std::optional<std::string> WhyNoPort(const onnx::TypeProto& type) {
  if (type.value_case() == onnx::TypeProto::VALUE_NOT_SET) return "has an unknown type";
  if (!type.has_tensor_type()) return "is not a tensor";
  const int element = type.tensor_type().elem_type();
  if (!ElementTypeNumbered(element))
    return Cat("has the type ", onnx::TensorProto::DataType_Name(element));
  if (!type.tensor_type().has_shape()) return "has an unknown rank";
  return std::nullopt;
}

Surveyor::Surveyor(std::string_view stripped, bool has_routines, bool names_bind)
    : proto_(ParsedModel(stripped)),
      symbols_{.names_bind = names_bind},
      state_{has_routines},
      knowledge_{state_, Dimensions(symbols_)},
      scope_(proto_.graph(), ShapeBuilder(Builder(graph_), knowledge_), {DefaultOpset(proto_)}) {}

void Surveyor::Give(const std::string& name, const onnx::TypeProto& type) {
  if (scope_.Has(name)) return;
  TensorType given{ElementTypeOf(type.tensor_type().elem_type())};
  for (const auto& dimension : type.tensor_type().shape().dim()) {
    if (dimension.has_dim_value() && dimension.dim_value() >= 0) {
      given.shape.emplace_back(dimension.dim_value());
      continue;
    }
    const std::string& label = dimension.dim_param();
    const bool is_named = !label.empty() && label != "?";
    const Expr& symbol = given.shape.emplace_back(knowledge_.dimensions.NewSymbol(
        is_named ? label : Cat(name, "[", given.shape.size(), "]")));
    if (!is_named) continue;
    symbols_.namesakes[symbol.ToString()] = first_of_name_.emplace(label, symbol).first->second;
    size_names_[symbol.ToString()] = label;
  }
  given.Check();
  scope_.Define(name, Builder(graph_, name).Input(given));
}

int Surveyor::Import(int position) {
  const size_t before = graph_.nodes.size();
  if (scope_.ImportOrFork(position))
    throw Unsupported("the rank of its result is known only at run time");
  int gain = 0;
  for (const auto& node : std::span(graph_.nodes).subspan(before))
    gain = std::max(gain, GainOn(*node));
  return gain;
}

onnx::TypeProto Surveyor::TypeOf(const std::string& name) {
  onnx::TypeProto type;
  const Value value = scope_.Find(name);
  if (IsSequence(value)) {
    type.mutable_sequence_type();
    return type;
  }
  const PackedType* packed = scope_.PackedTypeOfName(name);
  type.mutable_tensor_type()->set_elem_type(packed != nullptr ? packed->number
                                                              : static_cast<int>(value.element()));
  onnx::TensorShapeProto& shape = *type.mutable_tensor_type()->mutable_shape();
  for (const Expr& each : value.shape()) {
    const Expr size = knowledge_.dimensions.Normal(each);
    size.is_constant() ? shape.add_dim()->set_dim_value(size.value())
                       : shape.add_dim()->set_dim_param(NameOf(size));
  }
  return type;
}

std::string Surveyor::NameOf(const Expr& size) {
  return size_names_.try_emplace(size.ToString(), Cat("<size ", size_names_.size(), ">"))
      .first->second;
}

}  // namespace kiln::compiler
