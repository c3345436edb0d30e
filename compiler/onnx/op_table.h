// The ONNX operators that Kiln imports. To add one, write a function and a row in one of the
// ops_*.cc files.
#pragma once

#include <string_view>
#include <variant>
#include <vector>

#include "compiler/onnx/onnx_node.h"

namespace kiln {

// What the importer needs of an input. OpRow::roles has one letter for each.
enum class Role : char {
  kData = '.',           // Nothing: a constant there is a weight.
  kKnown = 'k',          // Its value.
  kKnownIfScalar = 's',  // Its value helps, if it is a constant with one element.
  kTypeOnly = 't',       // Only its type and shape are read.
};

struct OpRow {
  OpRow(std::string_view name, Value (*function)(OnnxNode&), std::string_view roles = "")
      : name(name), translate(function), roles(roles) {}
  OpRow(std::string_view name, Values (*function)(OnnxNode&), std::string_view roles = "")
      : name(name), translate(function), roles(roles) {}

  std::string_view name;
  std::variant<Value (*)(OnnxNode&), Values (*)(OnnxNode&)> translate;
  std::string_view roles;

  Role RoleOf(size_t input) const {
    return input < roles.size() ? Role{roles[input]} : Role::kData;
  }
  Values Translate(OnnxNode& node) const;
};

inline bool IsDefaultDomain(std::string_view domain) {
  return domain.empty() || domain == "ai.onnx";
}

// With its domain in front, unless that is the default.
std::string QualifiedName(std::string_view domain, std::string_view name);

// Sorted by qualified name.
const std::vector<OpRow>& AllOps();
// Null if the operator is not supported.
const OpRow* FindOp(std::string_view domain, std::string_view name);

// The translation of an operator that ONNX defines by a function body.
Values FunctionBody(OnnxNode& n);

std::vector<OpRow> ControlOps();
std::vector<OpRow> DetectionOps();
std::vector<OpRow> EinsumOps();
std::vector<OpRow> ElementwiseOps();
std::vector<OpRow> IndexingOps();
std::vector<OpRow> MovementOps();
std::vector<OpRow> QuantizedOps();
std::vector<OpRow> RecurrentOps();
std::vector<OpRow> ReductionOps();
std::vector<OpRow> SamplingOps();
std::vector<OpRow> SequenceOps();
std::vector<OpRow> TransformerOps();
std::vector<OpRow> WindowOps();

}  // namespace kiln
