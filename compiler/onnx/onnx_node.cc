#include "compiler/onnx/onnx_node.h"

#include <algorithm>
#include <climits>
#include <numeric>

#include "compiler/onnx/op_table.h"

namespace kiln::compiler {

OnnxNode OnnxNode::Within(Graph& region, Knowledge& knowledge) const {
  NodeDescription description = node_;
  description.inputs.clear();
  return {ShapeBuilder(Builder(region, origin()), knowledge), std::move(description)};
}

Values OnnxNode::Call(const std::string& op, Values inputs, OnnxAttributes attributes,
                      int output_count) {
  OnnxNode other(*this, {INT_MAX, std::move(inputs), std::move(attributes), output_count});
  return FindOp("", op)->Translate(other);
}

const Values& OnnxNode::inputs() const {
  for (size_t i = 0; i < std::max<size_t>(input_count(), 1); ++i) In(i);
  return node_.inputs;
}

Value OnnxNode::Any(size_t position) const {
  Require(HasInput(position), "input ", position, " is missing");
  return node_.inputs[position];
}

Value OnnxNode::In(size_t position) const {
  Require(!IsSequence(Any(position)), "input ", position, " must be a tensor, not a sequence");
  return Any(position);
}

const Tensor& OnnxNode::Known(size_t position) const {
  const Tensor* known = knowledge().values.Find(In(position));
  if (known == nullptr) throw Unsupported("input ", position, " must be known at compile time");
  return *known;
}

std::vector<int64_t> OnnxNode::KnownIntegers(size_t position) const {
  const Tensor& tensor = Known(position);
  Require(IsInteger(tensor.type), "input ", position, " must hold integers, not ", tensor.type);
  std::vector<int64_t> integers;
  for (const Element element : tensor.data) integers.push_back(element.integer);
  return integers;
}

Exprs OnnxNode::SizesFrom(const std::string& attribute, size_t position) {
  if (Has(attribute)) return ToExprs(Get(attribute).integers);
  return HasInput(position) ? SizesIn(In(position)) : Exprs();
}

int64_t OnnxNode::KnownInteger(size_t position) const {
  const std::vector<int64_t> integers = KnownIntegers(position);
  Require(integers.size() == 1, "input ", position, " must be a single integer");
  return integers[0];
}

std::optional<std::vector<int64_t>> OnnxNode::IntegersFrom(const std::string& attribute,
                                                           size_t position) const {
  if (Has(attribute)) return Get(attribute).integers;
  if (HasInput(position) && In(position).type().elements() == 0) return std::vector<int64_t>();
  return HasInput(position) ? std::optional(KnownIntegers(position)) : std::nullopt;
}

const OnnxAttribute& OnnxNode::Get(const std::string& name) const {
  Require(Has(name), "the attribute '", name, "' is missing");
  return attributes().at(name);
}

int64_t OnnxNode::Int(const std::string& name, std::optional<int64_t> otherwise) const {
  if (otherwise && !Has(name)) return *otherwise;
  Require(Get(name).integers.size() == 1, "the attribute '", name, "' must be an integer");
  return Get(name).integers[0];
}

double OnnxNode::Real(const std::string& name, double otherwise) const {
  if (!Has(name)) return otherwise;
  Require(Get(name).reals.size() == 1, "the attribute '", name, "' must be a float");
  return Get(name).reals[0];
}

std::string OnnxNode::String(const std::string& name, const std::string& otherwise) const {
  if (!Has(name)) return otherwise;
  Require(Get(name).strings.size() == 1, "the attribute '", name, "' must be a string");
  return Get(name).strings[0];
}

std::vector<int64_t> OnnxNode::Ints(const std::string& name, size_t count,
                                    int64_t otherwise) const {
  std::vector<int64_t> values = Has(name) ? Get(name).integers : std::vector(count, otherwise);
  Require(values.size() == count, "the attribute '", name, "' must have ", count, " entries, not ",
          values.size());
  return values;
}

int64_t NormalAxis(int64_t axis, int64_t rank) {
  Require(axis >= -rank && axis < rank, "the axis ", axis, " is out of range for rank ", rank);
  return axis < 0 ? axis + rank : axis;
}

Axes NormalAxes(Axes axes, int64_t rank) {
  for (int64_t& axis : axes) axis = NormalAxis(axis, rank);
  std::ranges::sort(axes);
  Require(std::ranges::adjacent_find(axes) == axes.end(), "an axis is given twice");
  return axes;
}

Axes AxisRange(int64_t first, int64_t end) {
  Axes axes(std::max<int64_t>(end - first, 0));
  std::iota(axes.begin(), axes.end(), first);
  return axes;
}

}  // namespace kiln::compiler
