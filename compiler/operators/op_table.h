// The ONNX operators that Kiln imports. To add one, write a function and a row in one of the
// ops_*.cc files.
#pragma once

#include <string_view>
#include <variant>
#include <vector>

#include "compiler/operators/onnx_node.h"

namespace kiln::compiler {

// What the importer needs to know about an input at compile time. OpRow::roles has one letter for
// each input, and inputs past its end are kData.
enum class Role : char {
  kData = '.',           // Its value is not needed, so a constant there is a weight.
  kKnown = 'k',          // Its value is needed, so the constants behind it are not weights.
  kKnownIfScalar = 's',  // Its value is used if it is a constant with one element.
  kTypeOnly = 't',       // Only its type and shape are read.
};

// One row of the operator table: a qualified name, its translation function and its inputs' roles.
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

// Returns the operator's name with its domain and a dot in front, unless the domain is the default.
std::string QualifiedName(std::string_view domain, std::string_view name);

// Returns the whole operator table, sorted by qualified name.
const std::vector<OpRow>& AllOps();
// Returns the operator's row, or null if it is not supported.
const OpRow* FindOp(std::string_view domain, std::string_view name);

// Translates an operator by importing the function body that ONNX defines it with.
Values FunctionBody(OnnxNode& n);

// Each of these returns the rows of one ops_*.cc file.
std::vector<OpRow> ControlOps();
std::vector<OpRow> DetectionOps();
std::vector<OpRow> EinsumOps();
std::vector<OpRow> ElementwiseOps();
std::vector<OpRow> ExpertOps();
std::vector<OpRow> FeatureOps();
std::vector<OpRow> GroupedAttentionOps();
std::vector<OpRow> IndexingOps();
std::vector<OpRow> LinearAlgebraOps();
std::vector<OpRow> LinearModelOps();
std::vector<OpRow> MovementOps();
std::vector<OpRow> PackedWeightOps();
std::vector<OpRow> QuantizedOps();
std::vector<OpRow> RandomOps();
std::vector<OpRow> RecurrentOps();
std::vector<OpRow> ReductionOps();
std::vector<OpRow> SamplingOps();
std::vector<OpRow> SequenceOps();
std::vector<OpRow> SignalOps();
std::vector<OpRow> TransformerOps();
std::vector<OpRow> TransposedOps();
std::vector<OpRow> TreeOps();
std::vector<OpRow> WindowOps();

}  // namespace kiln::compiler
