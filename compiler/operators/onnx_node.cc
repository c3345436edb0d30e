#include "compiler/operators/onnx_node.h"

#include <strings.h>

#include <algorithm>
#include <climits>
#include <numeric>
#include <span>

#include "compiler/ir/scanner.h"
#include "compiler/operators/op_table.h"

namespace kiln::compiler {

OnnxNode OnnxNode::Within(Graph& region, Knowledge& knowledge) const {
  NodeDescription description = node_;
  description.inputs.clear();
  description.input_names.clear();
  return {ShapeBuilder(Builder(region, origin()), knowledge), std::move(description)};
}

Values OnnxNode::Call(const std::string& op, Values inputs, OnnxAttributes attributes,
                      int output_count) {
  OnnxNode other(*this, {INT_MAX, std::move(inputs), std::move(attributes), output_count});
  for (const Value input : other.node_.inputs) {
    const size_t position = std::ranges::find(node_.inputs, input) - node_.inputs.begin();
    other.node_.input_names.push_back(
        position < node_.input_names.size() ? node_.input_names[position] : "");
  }
  return FindOp("", op)->Translate(other);
}

Value OnnxNode::Activate(const std::string& name, Value x, OnnxAttributes parameters) {
  for (const char* op :
       {"Affine", "Clip", "Elu", "HardSigmoid", "HardSwish", "Identity", "LeakyRelu", "Relu",
        "ScaledTanh", "Selu", "Sigmoid", "Softplus", "Softsign", "Tanh", "ThresholdedRelu"}) {
    if (strcasecmp(op, name.c_str()) == 0) return Call(op, {x}, std::move(parameters))[0];
  }
  throw Unsupported("the activation ", name, " is not supported");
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

Exprs OnnxNode::SizesFrom(const std::string& attribute, size_t position) {
  if (Has(attribute)) return ToExprs(Get(attribute).integers);
  return HasInput(position) ? SizesIn(In(position)) : Exprs();
}

bool OnnxNode::Decide(const Expr& condition) const {
  if (const std::optional<bool> known = dimensions().Decided(condition)) return *known;
  throw Fork(dimensions().Normal(condition));
}

int64_t OnnxNode::Fixed(const Expr& size, int64_t least, int64_t most) {
  if (size.is_constant()) return size.value();
  while (least < most && !Decide(IsEqual(size, least))) ++least;
  dimensions().RequireEqual(*this, size, least, Cat("the dimension ", size, " is out of range"));
  return least;
}

std::optional<Axes> OnnxNode::AxesFrom(const std::string& attribute, size_t position, int64_t rank,
                                       bool ordered) {
  if (!Has(attribute) && !HasInput(position)) return std::nullopt;
  Require(Has(attribute) || IsInteger(In(position).element()), "the axes must be integers");
  const Exprs given = !Has(attribute) && In(position).type().elements() == 0
                          ? Exprs()
                          : SizesFrom(attribute, position);
  Axes axes;
  if (std::ranges::all_of(given, &Expr::is_constant)) {
    for (const Expr& axis : given) axes.push_back(NormalAxis(axis.value(), rank));
    const Axes sorted = NormalAxes(axes, rank);
    return ordered ? axes : sorted;
  }
  for (const Expr& axis : given) {
    RequireAtMost(Max(axis + 1, 0 - axis), rank, Cat("an axis is out of range for rank ", rank));
  }
  const auto count_at = [&](std::span<const Expr> some, int64_t axis) {
    Expr count;
    for (const Expr& each : some) count = count + IsEqual(Mod(each, rank), axis);
    return count;
  };
  for (int64_t d = 0; d < rank; ++d) RequireAtMost(count_at(given, d), 1, "an axis is given twice");
  while (axes.size() < given.size()) {
    Axes open = AxisRange(ordered || axes.empty() ? 0 : axes.back() + 1,
                          ordered ? rank : rank + 1 + std::ssize(axes) - std::ssize(given));
    std::erase_if(open, [&](int64_t axis) { return std::ranges::count(axes, axis) > 0; });
    Require(!open.empty(), "an axis is given twice");
    const std::span<const Expr> wanted =
        ordered ? std::span(given).subspan(axes.size(), 1) : std::span(given);
    axes.push_back(*std::find_if(open.begin(), open.end() - 1,
                                 [&](int64_t axis) { return Decide(count_at(wanted, axis)); }));
  }
  return axes;
}

std::string OnnxNode::NameOf(Value x) const {
  for (size_t i = 0; i < node_.input_names.size(); ++i) {
    const bool is_input =
        node_.inputs[i] == x || (x.op() == Op::kCast && node_.inputs[i] == x.operand(0));
    if (is_input && !node_.input_names[i].empty())
      return Cat("its input ", Quote(node_.input_names[i]));
  }
  return "";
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
