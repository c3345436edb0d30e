#pragma once

#include <exception>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "compiler/operators/element_types.h"
#include "compiler/operators/shape_builder.h"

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

// In a stripped model, an attribute with this prefix gives the position of the input that holds
// what the attribute without the prefix held.
inline constexpr std::string_view kLearnedPrefix = "kiln.input:";

// Turns a value of the enclosing graph into one of the graph being built.
using Capturer = std::function<Value(Value)>;

// Thrown by a translation that depends on a condition which is known only at run time. The importer
// then translates the node once for each outcome, in the branches of an `if`. If the results differ
// in rank, it does the same with the nodes that follow.
struct Fork : std::exception {
  explicit Fork(Expr condition, bool changes_rank = false)
      : condition(std::move(condition)), changes_rank(changes_rank) {}

  Expr condition;
  bool changes_rank;  // Whether it is already known that they do.
};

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
  std::vector<std::string> input_names;
  // For each input, the packed type (element_types.h) that it has in the model, or null.
  std::vector<const PackedType*> packed_types;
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
  // Applies the activation function of this name, in any case. Throws an unsupported error if there
  // is none.
  Value Activate(const std::string& name, Value x, OnnxAttributes parameters);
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

  // Returns the axes that older opsets give as an attribute and newer ones as an input, in the
  // range
  // [0, rank), or nothing if the node has neither.
  // Axes that arrive at run time are decided by forking. Unless `ordered`, they come sorted, which
  // takes fewer forks.
  std::optional<Axes> AxesFrom(const std::string& attribute, size_t position, int64_t rank,
                               bool ordered = false);
  // Returns whether `condition` is above zero, and throws Fork if that is not known yet.
  bool Decide(const Expr& condition) const;
  // Returns the value of a size that must be from `least` to `most`, and forks if it is open.
  int64_t Fixed(const Expr& size, int64_t least, int64_t most);
  // Returns an input, or an empty value if it is absent.
  Value Optional(size_t position) const { return HasInput(position) ? In(position) : Value(); }
  const PackedType* PackedTypeAt(size_t position) const {
    return position < node_.packed_types.size() ? node_.packed_types[position] : nullptr;
  }
  // Returns the sizes that are given as an attribute or an input, which may be known only at run
  // time. Returns an empty list if the node has neither the attribute nor the input.
  Exprs SizesFrom(const std::string& attribute, size_t position);

  // Returns, as a vector, an attribute that has become a weight, or an empty value if it is absent.
  Value Learned(const std::string& name) const {
    const std::string key = Cat(kLearnedPrefix, name);
    return Has(key) ? In(Int(key)) : Value();
  }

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
  std::string NameOf(Value x) const override;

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
