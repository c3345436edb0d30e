#pragma once

#include <onnx/onnx_pb.h>

#include <string>
#include <unordered_map>
#include <vector>

#include "compiler/onnx/model_source.h"
#include "compiler/partition/partition.h"

namespace kiln::compiler {

using TypesByName = std::unordered_map<std::string, onnx::TypeProto>;

// A model whose nodes are in order, with the tables that say which of them write and read each
// value. It has no functions, and no initializer of it is an input too.
class IndexedModel {
 public:
  // Reads the model, and applies the outputs and the shapes of `options`.
  IndexedModel(ModelSource& source, const PartitionOptions& options);
  IndexedModel(const IndexedModel&) = delete;

  const onnx::ModelProto& proto() const { return proto_; }
  int size() const { return proto_.graph().node_size(); }
  const onnx::NodeProto& node(int index) const { return proto_.graph().node(index); }
  // These are as they were before any shape was fixed.
  const std::set<std::string>& input_names() const { return input_names_; }
  const std::set<std::string>& dimension_names() const { return dimension_names_; }

  // Returns the values that a node reads, including those that its subgraphs capture.
  const std::vector<std::string>& ReadBy(int node) const { return reads_[node]; }
  const std::vector<int>& ReadersOf(const std::string& value) const;
  // Returns the node that computes a value, or -1.
  int ProducerOf(const std::string& value) const;
  // Returns the initializer of this name, or null.
  const onnx::TensorProto* ConstantNamed(const std::string& value) const;
  bool IsOutput(const std::string& value) const { return output_places_.contains(value); }
  // Returns the types that the model itself states.
  const TypesByName& declared() const { return declared_; }

  // Returns the part that consists of these nodes. Its inputs get their types from `types`.
  GraphPart PartOf(const std::vector<int>& nodes, const TypesByName& types) const;

 private:
  void FixShapes(const PartitionOptions& options);
  void Index();

  onnx::ModelProto proto_;
  std::set<std::string> input_names_;
  std::set<std::string> dimension_names_;
  std::vector<std::vector<std::string>> reads_;
  std::unordered_map<std::string, std::vector<int>> readers_;
  std::unordered_map<std::string, int> producers_;
  std::unordered_map<std::string, const onnx::TensorProto*> constants_;
  std::unordered_map<std::string, int> input_places_;
  std::unordered_map<std::string, int> output_places_;
  TypesByName declared_;
};

}  // namespace kiln::compiler
