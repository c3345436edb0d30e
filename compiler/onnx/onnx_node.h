#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "compiler/onnx/shape_builder.h"

namespace kiln {

// A single number or string is a list of one.
struct OnnxAttribute {
  std::vector<int64_t> integers;
  std::vector<double> reals;
  std::vector<std::string> strings;
  std::optional<Tensor> tensor;
};

using OnnxAttributes = std::map<std::string, OnnxAttribute>;

class OnnxNode;

// Turns a value of the enclosing graph into one of the graph being built.
using Capturer = std::function<Value(Value)>;

// What a node says, free of libonnx's types.
struct NodeDescription {
  int opset = 0;
  Values inputs;
  OnnxAttributes attributes;
  int output_count = 1;
  // Imports the graph attribute of that name with the given builder and inputs. With an empty name,
  // it imports the function body that ONNX defines the operator by.
  std::function<Values(const std::string&, ShapeBuilder&, const Values&, const Capturer&)>
      import_graph;
};

// What translating one ONNX node takes: its description, and a builder for the nodes that replace
// it.
class OnnxNode : public ShapeBuilder {
 public:
  OnnxNode(const ShapeBuilder& builder, NodeDescription description)
      : ShapeBuilder(builder), node_(std::move(description)) {}

  // The same node without its inputs, building in a region.
  OnnxNode Within(Graph& region, Knowledge& knowledge) const;
  // Translates another operator, as the newest opset defines it.
  Values Call(const std::string& op, Values inputs, OnnxAttributes attributes = {},
              int output_count = 1);
  Values ImportGraph(const std::string& attribute, const Values& inputs,
                     const Capturer& capture = std::identity()) {
    return node_.import_graph(attribute, *this, inputs, capture);
  }

  int opset() const { return node_.opset; }
  size_t input_count() const { return node_.inputs.size(); }
  int output_count() const { return node_.output_count; }
  const OnnxAttributes& attributes() const { return node_.attributes; }

  // All of them; none may be absent.
  const Values& inputs() const;
  bool HasInput(size_t position) const {
    return position < input_count() && node_.inputs[position];
  }
  Value In(size_t position) const;
  // A tensor or a sequence.
  Value Any(size_t position) const;

  // The value of an input whose role in the operator table is kKnown.
  const Tensor& Known(size_t position) const;
  std::vector<int64_t> KnownIntegers(size_t position) const;
  int64_t KnownInteger(size_t position) const;
  // For what older opsets give as an attribute and newer ones as an input.
  std::optional<std::vector<int64_t>> IntegersFrom(const std::string& attribute,
                                                   size_t position) const;

  // The same for sizes, which may be known only at run time. Empty if there are none.
  Exprs SizesFrom(const std::string& attribute, size_t position);

  bool Has(const std::string& name) const { return attributes().contains(name); }
  const OnnxAttribute& Get(const std::string& name) const;
  int64_t Int(const std::string& name, std::optional<int64_t> otherwise = std::nullopt) const;
  bool Flag(const std::string& name, bool otherwise = false) const {
    return Int(name, otherwise) != 0;
  }
  double Real(const std::string& name, double otherwise) const;
  std::string String(const std::string& name, const std::string& otherwise) const;
  // Exactly `count` integers, each `otherwise` if the attribute is absent.
  std::vector<int64_t> Ints(const std::string& name, size_t count, int64_t otherwise) const;

  // The attribute as a scalar of the first input's type.
  Value Parameter(const std::string& name, double otherwise) {
    return Scalar(In(0), Real(name, otherwise));
  }

 private:
  NodeDescription node_;
};

// Counts a negative axis from the end, and checks the range.
int64_t NormalAxis(int64_t axis, int64_t rank);
// The same for several, which come back sorted and must differ.
Axes NormalAxes(Axes axes, int64_t rank);
// first, first + 1, ..., end - 1.
Axes AxisRange(int64_t first, int64_t end);

}  // namespace kiln
