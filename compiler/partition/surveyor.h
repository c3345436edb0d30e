#pragma once

#include <onnx/onnx_pb.h>

#include <map>
#include <optional>
#include <string>
#include <unordered_map>

#include "compiler/onnx/scope.h"

namespace kiln::compiler {

// How much Kiln stands to gain on some nodes. A part is worth a call from ONNX Runtime from this
// much on: one product, loop or routine, or a few passes over memory that it can fuse.
inline constexpr int kWorthACall = 3;

// Returns why a value of this type cannot enter or leave a bundle, or nothing if it can.
std::optional<std::string> WhyNoPort(const onnx::TypeProto& type);

// Imports a model one node at a time, and goes on after a node that the importer refuses.
class Surveyor {
 public:
  // Takes the stripped form of a ModelFile. With `names_bind` unset, Import may throw
  // NamesMustBind.
  Surveyor(std::string_view stripped, bool has_routines, bool names_bind);

  // Defines a value that comes from outside, unless it is defined. Its type must suit a port.
  void Give(const std::string& name, const onnx::TypeProto& type);
  // Imports the node at this position, and returns what there is to gain on it. Throws if the
  // importer refuses the node.
  int Import(int position);
  // Returns the type of a value that has been defined. A dimension that is open gets a name. Throws
  // an unsupported error if the importer could not compute the value.
  onnx::TypeProto TypeOf(const std::string& name);

 private:
  std::string NameOf(const Expr& size);

  onnx::ModelProto proto_;
  Graph graph_;
  SymbolTable symbols_;
  ModelState state_;
  Knowledge knowledge_;
  Scope scope_;
  std::map<std::string, Expr> first_of_name_;
  std::unordered_map<std::string, std::string> size_names_;  // By the text of an expression.
};

}  // namespace kiln::compiler
