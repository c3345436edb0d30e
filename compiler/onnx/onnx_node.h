#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "compiler/ir/builder.h"
#include "compiler/onnx/known_values.h"

namespace kiln {

// A single number or string is a list of one.
struct OnnxAttribute {
  std::vector<int64_t> integers;
  std::vector<double> reals;
  std::vector<std::string> strings;
  std::optional<Tensor> tensor;
};

using OnnxAttributes = std::map<std::string, OnnxAttribute>;

// What translating one ONNX node takes: its inputs and attributes, free of libonnx's types, and a
// builder for the nodes that replace it.
class OnnxNode : public Builder {
 public:
  OnnxNode(const Builder& builder, KnownValues& known, int opset, Values inputs,
           OnnxAttributes attributes, int output_count)
      : Builder(builder),
        known_(known),
        opset_(opset),
        inputs_(std::move(inputs)),
        attributes_(std::move(attributes)),
        output_count_(output_count) {}

  int opset() const { return opset_; }
  int output_count() const { return output_count_; }
  // All of them; none may be absent.
  const Values& inputs() const;
  bool HasInput(size_t position) const { return position < inputs_.size() && inputs_[position]; }
  Value In(size_t position) const;

  // The value of an input whose role in the operator table is kKnown.
  const Tensor& Known(size_t position) const;
  std::vector<int64_t> KnownIntegers(size_t position) const;
  int64_t KnownInteger(size_t position) const;
  // For what older opsets give as an attribute and newer ones as an input.
  std::optional<std::vector<int64_t>> IntegersFrom(const std::string& attribute,
                                                   size_t position) const;

  bool Has(const std::string& name) const { return attributes_.contains(name); }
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
  // A vector of int64.
  Value Integers(const Exprs& values);

 private:
  KnownValues& known_;
  int opset_;
  Values inputs_;
  OnnxAttributes attributes_;
  int output_count_;
};

// Counts a negative axis from the end, and checks the range.
int64_t NormalAxis(int64_t axis, int64_t rank);
// The same for several, which come back sorted and must differ.
Axes NormalAxes(Axes axes, int64_t rank);
// first, first + 1, ..., end - 1.
Axes AxisRange(int64_t first, int64_t end);

}  // namespace kiln
