#pragma once

#include <onnx/onnx_pb.h>

#include <string>
#include <unordered_map>
#include <vector>

#include "compiler/operators/onnx_node.h"

namespace kiln::compiler {

// Imports the nodes of one ONNX graph or function body, and maps its names to values.
class Scope {
 public:
  struct Setting {
    int opset;
    std::string origin;  // Inside a function body, the origin of the call. Otherwise empty.
    Scope* parent = nullptr;
    Capturer capture;
  };

  Scope(const onnx::GraphProto& graph, const ShapeBuilder& builder, Setting setting);

  void Define(const std::string& name, Value value);
  // Returns the graph's outputs.
  Values Run();
  // Like Run, for the model's own graph, whose outputs may differ in rank from run to run. It sets
  // `ranks` as Model::output_ranks is defined.
  Values RunModel(Exprs& ranks);

  // Imports one node. Returns a condition if the nodes from it on must be imported for both of its
  // outcomes.
  std::optional<Expr> ImportOrFork(int position);
  bool Has(const std::string& name) const { return values_.contains(name); }
  Value Find(const std::string& name);
  // Returns the type that a value has in the model, if that is a packed one.
  const PackedType* PackedTypeOfName(const std::string& name) const;

 private:
  // The nodes from `first` up to `end`, and the names that are wanted after them.
  struct Stretch {
    int first;
    int end;
    std::vector<std::string> results;
    Exprs* ranks = nullptr;  // Set if the results are the model's outputs.
  };

  // Makes a scope for some of the nodes of `parent`, in one branch of a fork.
  Scope(Scope& parent, const ShapeBuilder& builder, Capturer capture);

  Stretch Whole() const;
  Values RunStretch(const Stretch& stretch);
  Values RunBothWays(const Stretch& stretch, const Expr& condition);
  const PackedType* PackedResultOf(const onnx::NodeProto& node) const;
  Value Initializer(const onnx::TensorProto& tensor);
  Values ImportAttribute(const onnx::NodeProto& node, const std::string& name,
                         const ShapeBuilder& b, const Values& inputs, const Capturer& capture);
  void Translate(const onnx::NodeProto& proto, ShapeBuilder& b);
  ShapeBuilder BuilderFor(const onnx::NodeProto& proto) const;
  void ImportNode(const onnx::NodeProto& proto);

  const onnx::GraphProto& graph_;
  ShapeBuilder b_;
  Setting setting_;
  std::unordered_map<std::string, const onnx::TensorProto*> initializers_;
  std::unordered_map<std::string, Value> values_;
  std::unordered_map<std::string, const PackedType*> packed_types_;
  // Why each result that a translation left out is not supported. It is an error only if it is
  // used.
  std::unordered_map<std::string, std::string> missing_;
};

}  // namespace kiln::compiler
