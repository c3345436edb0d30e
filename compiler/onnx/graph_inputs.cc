#include "compiler/onnx/graph_inputs.h"

#include <onnx/onnx_pb.h>

#include <algorithm>
#include <functional>
#include <set>

#include "compiler/ir/scanner.h"
#include "compiler/onnx/tensor_proto.h"

namespace kiln::compiler {
namespace {

using Dimension = onnx::TensorShapeProto::Dimension;

bool IsNamed(const Dimension& dimension) {
  return !dimension.dim_param().empty() && dimension.dim_param() != "?";
}

// Some exporters write an open dimension as -1.
bool IsFixed(const Dimension& dimension) {
  return dimension.has_dim_value() && dimension.dim_value() >= 0;
}

// A shape given for one input also fixes its named dimensions in the inputs that have no shape
// given.
void BindGivenShape(const onnx::ValueInfoProto& input, const std::vector<int64_t>& given,
                    const InputShapes& fixed, Substitution& named) {
  if (!input.type().tensor_type().has_shape()) return;
  const auto& declared = input.type().tensor_type().shape().dim();
  Require(declared.size() == given.size(), "it has ", declared.size(),
          " dimensions, and the given shape has ", given.size());
  for (int d = 0; d < declared.size(); ++d) {
    Expr known = IsFixed(declared[d]) ? declared[d].dim_value() : given[d];
    if (IsNamed(declared[d])) named.emplace(declared[d].dim_param(), given[d]);
    if (fixed.dimensions.contains(declared[d].dim_param()))
      known = fixed.dimensions.at(declared[d].dim_param());
    Require(known == given[d], "dimension ", d, " is ", known, ", and the given shape has ",
            given[d]);
  }
}

TensorType TypeOf(const onnx::ValueInfoProto& input, const InputShapes& fixed, Substitution& named,
                  SymbolTable& symbols) {
  Dimensions dimensions(symbols);
  if (!input.type().has_tensor_type()) throw Unsupported("only tensors are supported");
  const onnx::TypeProto::Tensor& declared = input.type().tensor_type();
  TensorType type{ElementTypeOf(declared.elem_type())};
  if (const auto given = fixed.shapes.find(input.name()); given != fixed.shapes.end())
    return {type.element, ToExprs(given->second)};
  if (!declared.has_shape()) throw Unsupported("it has no shape; give one with --shape");
  for (const Dimension& dimension : declared.shape().dim()) {
    if (IsFixed(dimension)) {
      type.shape.emplace_back(dimension.dim_value());
    } else if (!IsNamed(dimension)) {
      type.shape.push_back(dimensions.NewSymbol(Cat(input.name(), "[", type.shape.size(), "]")));
    } else {
      const auto entry = named.find(dimension.dim_param());
      if (entry != named.end() && entry->second.is_constant()) {
        type.shape.push_back(entry->second);
        continue;
      }
      const Expr& symbol = type.shape.emplace_back(dimensions.NewSymbol(dimension.dim_param()));
      symbols.namesakes[symbol.ToString()] =
          named.emplace(dimension.dim_param(), symbol).first->second;
    }
  }
  return type;
}

// Calls `visit` with each input that is not an initializer, and adds its name to any error.
void ForEachInput(const onnx::GraphProto& graph,
                  const std::function<void(const onnx::ValueInfoProto&)>& visit) {
  std::set<std::string> initializers;
  for (const onnx::TensorProto& tensor : graph.initializer()) initializers.insert(tensor.name());
  for (const onnx::ValueInfoProto& input : graph.input()) {
    try {
      if (!initializers.contains(input.name())) visit(input);
    } catch (const Error& error) {
      throw error.In("input " + Quote(input.name()));
    }
  }
}

// Checks `fixed` against the inputs, and returns the sizes that it gives to named dimensions.
Substitution FixedDimensions(const onnx::GraphProto& graph, const InputShapes& fixed) {
  std::set<std::string> names;
  std::set<std::string> dimension_names;
  ForEachInput(graph, [&](const onnx::ValueInfoProto& input) {
    names.insert(input.name());
    for (const Dimension& dimension : input.type().tensor_type().shape().dim()) {
      if (IsNamed(dimension)) dimension_names.insert(dimension.dim_param());
    }
  });
  for (const auto& [name, shape] : fixed.shapes) {
    Require(names.contains(name), "a shape is given for ", Quote(name),
            ", which is not an input; the inputs are ", Join(names));
  }
  for (const auto& [name, size] : fixed.dimensions) {
    Require(dimension_names.contains(name), "no input has a dimension ", Quote(name), "; ",
            dimension_names.empty() ? "none has a name" : "the names are " + Join(dimension_names));
  }
  Substitution named(fixed.dimensions.begin(), fixed.dimensions.end());
  ForEachInput(graph, [&](const onnx::ValueInfoProto& input) {
    if (fixed.shapes.contains(input.name()))
      BindGivenShape(input, fixed.shapes.at(input.name()), fixed, named);
  });
  return named;
}

}  // namespace

void WriteFixedShapes(const InputShapes& fixed, onnx::GraphProto& graph) {
  const Substitution named = FixedDimensions(graph, fixed);
  for (onnx::ValueInfoProto& input : *graph.mutable_input()) {
    const auto given = fixed.shapes.find(input.name());
    if (!input.type().has_tensor_type() ||
        (given == fixed.shapes.end() && !input.type().tensor_type().has_shape()))
      continue;
    onnx::TensorShapeProto& shape = *input.mutable_type()->mutable_tensor_type()->mutable_shape();
    if (given != fixed.shapes.end()) {
      shape.clear_dim();
      for (const int64_t size : given->second) shape.add_dim()->set_dim_value(size);
    }
    for (Dimension& dimension : *shape.mutable_dim()) {
      if (IsNamed(dimension) && named.contains(dimension.dim_param()))
        dimension.set_dim_value(named.at(dimension.dim_param()).value());
    }
  }
}

std::vector<GraphInput> InputsOf(const onnx::GraphProto& graph, const InputShapes& fixed,
                                 const Substitution& shared, SymbolTable& symbols) {
  Substitution named = FixedDimensions(graph, fixed);
  std::vector<GraphInput> inputs;
  ForEachInput(graph, [&](const onnx::ValueInfoProto& input) {
    TensorType& type = inputs.emplace_back(input.name(), TypeOf(input, fixed, named, symbols)).type;
    type.shape = Substitute(type.shape, shared);
    type.Check();
  });
  return inputs;
}

}  // namespace kiln::compiler
