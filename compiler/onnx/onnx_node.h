#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "compiler/onnx/shape_builder.h"

namespace kiln::compiler {

// The value of an ONNX attribute. A single number or string is stored as a list of one.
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

// The contents of an ONNX node, in a form that does not depend on libonnx's types.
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

// The argument of every operator's translation function. It gives access to one ONNX node's inputs
// and attributes, and is the builder for the IR nodes that replace it. The accessors throw an
// invalid-input error if a required input or attribute is missing or of the wrong kind.
class OnnxNode : public ShapeBuilder {
 public:
  OnnxNode(const ShapeBuilder& builder, NodeDescription description)
      : ShapeBuilder(builder), node_(std::move(description)) {}

  // Returns a copy of this node that has no inputs and that appends to `region`.
  OnnxNode Within(Graph& region, Knowledge& knowledge) const;
  // Translates the operator `op`, as the newest opset defines it, and returns its results. `op`
  // must be in the operator table.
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

  // Returns all the inputs. Throws if there are none, or if one is absent or is a sequence.
  const Values& inputs() const;
  bool HasInput(size_t position) const {
    return position < input_count() && node_.inputs[position];
  }
  // Returns an input that must be a tensor.
  Value In(size_t position) const;
  // Returns an input that may be a tensor or a sequence.
  Value Any(size_t position) const;

  // Returns the contents of an input whose role in the operator table is kKnown. Throws an
  // unsupported error if they are not known at compile time.
  const Tensor& Known(size_t position) const;
  std::vector<int64_t> KnownIntegers(size_t position) const;
  int64_t KnownInteger(size_t position) const;
  // Returns a list of integers that older opsets give as an attribute and newer ones as an input,
  // or nothing if the node has neither. The input must be known at compile time.
  std::optional<std::vector<int64_t>> IntegersFrom(const std::string& attribute,
                                                   size_t position) const;

  // Like IntegersFrom, but for sizes, which may be known only at run time. Returns an empty list if
  // the node has neither the attribute nor the input.
  Exprs SizesFrom(const std::string& attribute, size_t position);

  bool Has(const std::string& name) const { return attributes().contains(name); }
  const OnnxAttribute& Get(const std::string& name) const;
  int64_t Int(const std::string& name, std::optional<int64_t> otherwise = std::nullopt) const;
  bool Flag(const std::string& name, bool otherwise = false) const {
    return Int(name, otherwise) != 0;
  }
  double Real(const std::string& name, double otherwise) const;
  std::string String(const std::string& name, const std::string& otherwise) const;
  // Returns an attribute that must have exactly `count` integers, or `count` copies of `otherwise`
  // if it is absent.
  std::vector<int64_t> Ints(const std::string& name, size_t count, int64_t otherwise) const;

  // Returns a float attribute as a scalar constant of the first input's element type.
  Value Parameter(const std::string& name, double otherwise) {
    return Scalar(In(0), Real(name, otherwise));
  }

 private:
  NodeDescription node_;
};

// Returns `axis` in the range [0, rank), counting a negative one from the end. Throws an
// invalid-input error if it is out of range.
int64_t NormalAxis(int64_t axis, int64_t rank);
// Applies NormalAxis to each axis and sorts them. Throws an invalid-input error if one is repeated.
Axes NormalAxes(Axes axes, int64_t rank);
// Returns the axes first, first + 1, ..., end - 1.
Axes AxisRange(int64_t first, int64_t end);

}  // namespace kiln::compiler
