// Quantised operators. Products of integers are exact, in int32.

#include <algorithm>

#include "compiler/operators/element_types.h"
#include "compiler/operators/op_table.h"
#include "compiler/operators/weight_products.h"

namespace kiln::compiler {
namespace {

constexpr ElementType kInt32 = ElementType::kInt32;
constexpr ElementType kFloat32 = ElementType::kFloat32;

// Returns the scale or zero point at `input`, shaped to broadcast against `x`. It may be given per
// tensor, per index of `axis`, or per block of `axis`. Returns an empty value if the input is
// absent.
Value Parameter(OnnxNode& n, size_t input, Value x, int64_t axis) {
  if (!n.HasInput(input)) return {};
  const Value given = n.In(input);
  const int64_t block = n.Int("block_size", 0);
  if (block == 0 && given.type().elements() == 1) return n.Reshape(given, {});
  if (block == 0 && given.rank() > 1) return given;
  axis = NormalAxis(axis, x.rank());
  if (block == 0)
    return n.Reshape(n.Fit(given, {x.shape()[axis]}), AlongAxis(x.shape()[axis], axis, x.rank()));
  Require(block > 0, "block_size must not be negative");
  const Exprs index = Variables("i", x.rank());
  return n.Remap(n.Fit(given, Resized(x.shape(), axis, CeilDiv(x.shape()[axis], block))), x.shape(),
                 Resized(index, axis, FloorDiv(index[axis], block)));
}

// Returns an input minus its zero point, in int32 unless it is a packed float.
Value Centred(OnnxNode& n, size_t input, size_t zero_point, int64_t axis) {
  const ElementType type = IsFloat(n.In(input).element()) ? kFloat32 : kInt32;
  const Value x = n.Cast(n.In(input), type);
  if (!n.HasInput(zero_point)) return x;
  const Value given = n.In(zero_point);
  const Value zero = Parameter(n, zero_point, x, axis);
  const bool is_symmetric = given.op() == Op::kConstant && given.element() == ElementType::kInt8 &&
                            given.rank() <= 1 &&
                            std::ranges::all_of(given.node->tensor("value").data,
                                                [](Element each) { return each.integer == 0; });
  return is_symmetric ? x : n.Sub(x, n.Cast(zero, type));
}

// Rounds `scaled`, adds the zero point if there is one, and casts to `type`. The cast saturates.
Value Rounded(OnnxNode& n, Value scaled, Value zero_point, ElementType type) {
  Require(IsInteger(type), "cannot quantise to ", type);
  const Value whole = n.Map(Op::kRound, {n.Cast(scaled, kFloat32)});
  return n.Cast(zero_point ? n.Add(whole, n.Cast(zero_point, kFloat32)) : whole, type);
}

ElementType TypeAttribute(OnnxNode& n, const std::string& name, ElementType otherwise) {
  return n.Flag(name) ? ElementTypeOf(n.Int(name)) : otherwise;
}

Value QuantizeLinear(OnnxNode& n) {
  const ElementType precision = TypeAttribute(n, "precision", n.In(1).element());
  const Value x = n.Cast(n.In(0), precision);
  const Value scaled = n.Div(x, n.Cast(Parameter(n, 1, x, n.Int("axis", 1)), precision));
  if (const PackedType* packed =
          n.HasInput(2) ? n.PackedTypeAt(2) : PackedTypeOf(n.Int("output_dtype", 0))) {
    Value real = n.Cast(scaled, kFloat32);
    if (!IsFloat(packed->holder)) real = n.Map(Op::kRound, {real});
    if (n.HasInput(2)) real = n.Add(real, n.Cast(Parameter(n, 2, x, n.Int("axis", 1)), kFloat32));
    return RoundTo(n, real, *packed, !IsFloat(packed->holder) || n.Flag("saturate", true));
  }
  return Rounded(
      n, scaled, Parameter(n, 2, x, n.Int("axis", 1)),
      n.HasInput(2) ? n.In(2).element() : TypeAttribute(n, "output_dtype", ElementType::kUint8));
}

// Dequantises the three inputs that start at `first`: the data, its scale and its zero point.
Value Dequantized(OnnxNode& n, size_t first) {
  const Value x = n.Cast(Centred(n, first, first + 2, n.Int("axis", 1)), kFloat32);
  return n.Mul(x, n.Cast(Parameter(n, first + 1, x, n.Int("axis", 1)), kFloat32));
}

Value DequantizeLinear(OnnxNode& n) {
  const Value result =
      n.Cast(Dequantized(n, 0), TypeAttribute(n, "output_dtype", n.In(1).element()));
  NoteDequantized(n, result);
  return result;
}

// The quantised range always includes zero. A tensor that is all zeros gets the scale 1.
Values DynamicQuantizeLinear(OnnxNode& n) {
  const Value x = n.In(0);
  const Value zero = n.Scalar(x, 0);
  const auto extreme = [&](Op op) {
    return n.Map(op, {n.Reshape(n.Reduce(op, x, AxisRange(0, x.rank())), {}), zero});
  };
  const Value low = extreme(Op::kMin);
  const Value range = n.Sub(extreme(Op::kMax), low);
  const Value scale =
      n.Select(n.Map(Op::kEqual, {range, zero}), n.Scalar(x, 1), n.Div(range, n.Scalar(x, 255)));
  const Value zero_point =
      Rounded(n, n.Div(n.Map(Op::kNeg, {low}), scale), {}, ElementType::kUint8);
  return {Rounded(n, n.Div(x, scale), zero_point, ElementType::kUint8), scale, zero_point};
}

Value IntegerProduct(OnnxNode& n, size_t a, size_t a_zero, size_t b, size_t b_zero) {
  return n.Call("MatMul", {Centred(n, a, a_zero, -2), Centred(n, b, b_zero, -1)})[0];
}

Value MatMulInteger(OnnxNode& n) { return IntegerProduct(n, 0, 2, 1, 3); }

Value ConvInteger(OnnxNode& n) {
  return n.Call("Conv", {Centred(n, 0, 2, 1), Centred(n, 1, 3, 0)}, n.attributes())[0];
}

// Quantises the int32 sums of QLinearMatMul or QLinearConv. Both have their scales at inputs 1, 4
// and 6, and the result's zero point at input 7.
Value Requantized(OnnxNode& n, Value sum, int64_t left_axis, int64_t right_axis) {
  const auto scale = [&](size_t input, int64_t axis) {
    return n.Cast(Parameter(n, input, sum, axis), kFloat32);
  };
  const Value left = scale(1, left_axis);
  const Value both = n.Mul(left, scale(4, right_axis));
  const Value factor = n.Div(both, scale(6, left_axis));
  const Value scaled = n.Mul(n.Cast(sum, kFloat32), factor);
  return Rounded(n, scaled, Parameter(n, 7, sum, left_axis), n.In(7).element());
}

Value QLinearMatMul(OnnxNode& n) { return Requantized(n, IntegerProduct(n, 0, 2, 3, 5), -2, -1); }

// With `channels_last`, applies the ordinary form of the operator between two transposes.
Value WithChannelsFirst(OnnxNode& n, const std::string& op) {
  const int64_t rank = n.In(0).rank();
  Require(rank >= 3, "the input needs a spatial axis");
  Axes first = AxisRange(0, rank);
  Axes last = first;
  std::rotate(first.begin() + 1, first.end() - 1, first.end());
  std::rotate(last.begin() + 1, last.begin() + 2, last.end());
  Values inputs = {n.Transpose(n.In(0), first)};
  for (size_t i = 1; i < n.input_count(); ++i) inputs.push_back(n.Optional(i));
  OnnxAttributes attributes = n.attributes();
  attributes.erase("channels_last");
  return n.Transpose(n.Call(op, inputs, attributes)[0], last);
}

Value QLinearConv(OnnxNode& n) {
  if (n.Flag("channels_last")) return WithChannelsFirst(n, "QLinearConv");
  return Requantized(
      n,
      n.Call("Conv", {Centred(n, 0, 2, 1), Centred(n, 3, 5, 0), n.HasInput(8) ? n.In(8) : Value()},
             n.attributes())[0],
      1, 1);
}

// Quantises a result by the scale at input `first` and the zero point after it.
Value QuantizedBy(OnnxNode& n, Value real, size_t first, ElementType type) {
  const Value scaled = n.Div(real, Parameter(n, first, real, 1));
  return Rounded(n, scaled, Parameter(n, first + 1, real, 1), type);
}

// Dequantises the inputs, applies the ordinary operator `op`, and quantises its result.
Value ThroughFloats(OnnxNode& n, const std::string& op, size_t inputs) {
  if (n.Flag("channels_last")) return WithChannelsFirst(n, "com.microsoft.QLinear" + op);
  Values real;
  for (size_t i = 0; i < inputs; ++i) real.push_back(Dequantized(n, 3 * i));
  return QuantizedBy(n, n.Call(op, real, n.attributes())[0], 3 * inputs, n.In(0).element());
}

Value QLinearConcat(OnnxNode& n) {
  Values parts;
  for (size_t first = 2; first < n.input_count(); first += 3)
    parts.push_back(Dequantized(n, first));
  return QuantizedBy(n, n.Call("Concat", parts, n.attributes())[0], 0, n.In(2).element());
}

Value QLinearWhere(OnnxNode& n) {
  const Value yes = Dequantized(n, 1);
  return QuantizedBy(n, n.Select(n.In(0), yes, Dequantized(n, 4)), 7, n.In(1).element());
}

Value QLinearSoftmax(OnnxNode& n) {
  const Value x = Dequantized(n, 0);
  const int64_t axis = NormalAxis(n.Int("axis", -1), x.rank());
  const Axes axes = AxisRange(axis, n.Int("opset", 13) >= 13 ? axis + 1 : x.rank());
  return QuantizedBy(n, n.Make(Op::kSoftmax, {x}, x.type(), {{"axes", ToExprs(axes)}}), 3,
                     n.In(0).element());
}

// Without a scale for the result, that stays in float32.
Value QGemm(OnnxNode& n) {
  Require(n.In(0).rank() == 2 && n.In(3).rank() == 2, "the inputs must be matrices");
  const auto side = [&](size_t input, const char* flag) {
    const Value x = Centred(n, input, input + 2, n.Flag(flag) ? 0 : 1);
    return n.Flag(flag) ? n.Transpose(x, {1, 0}) : x;
  };
  const Value left = side(0, "transA");
  Value sum = n.MatMul(left, side(3, "transB"));
  if (n.HasInput(6)) sum = n.Add(sum, n.Broadcast(n.In(6), sum.shape()));
  const Value scale = n.Mul(n.Mul(n.Scalar(n.In(1), n.Real("alpha", 1)), Parameter(n, 1, sum, 0)),
                            Parameter(n, 4, sum, 1));
  if (!n.HasInput(7)) return n.Mul(n.Cast(sum, kFloat32), scale);
  const Value scaled = n.Mul(n.Cast(sum, kFloat32), n.Div(scale, Parameter(n, 7, sum, 1)));
  return Rounded(n, scaled, Parameter(n, 8, sum, 1), n.In(8).element());
}

Value ScaledProduct(OnnxNode& n, Value product, Value scale, size_t bias) {
  const Value real = n.Mul(n.Cast(product, kFloat32), scale);
  return n.HasInput(bias) ? n.Add(real, n.In(bias)) : real;
}

Value MatMulIntegerToFloat(OnnxNode& n) {
  const Value product = IntegerProduct(n, 0, 4, 1, 5);
  return ScaledProduct(n, product, n.Mul(n.In(2), n.In(3)), 6);
}

Value DynamicQuantizeMatMul(OnnxNode& n) {
  const Values a = n.Call("DynamicQuantizeLinear", {n.In(0)}, {}, 3);
  const Value product =
      n.Call("MatMulInteger", {a[0], n.In(1), a[2], n.HasInput(3) ? n.In(3) : Value()})[0];
  return ScaledProduct(n, product, n.Mul(a[1], n.In(2)), 4);
}

}  // namespace

std::vector<OpRow> QuantizedOps() {
  return {
      {"ConvInteger", ConvInteger},
      {"DequantizeLinear", DequantizeLinear},
      {"DynamicQuantizeLinear", DynamicQuantizeLinear},
      {"MatMulInteger", MatMulInteger},
      {"QLinearConv", QLinearConv},
      {"QLinearMatMul", QLinearMatMul},
      {"QuantizeLinear", QuantizeLinear},
      {"com.microsoft.DequantizeLinear", DequantizeLinear},
      {"com.microsoft.DynamicQuantizeMatMul", DynamicQuantizeMatMul},
      {"com.microsoft.MatMulIntegerToFloat", MatMulIntegerToFloat},
      {"com.microsoft.MatMulInteger16", MatMulInteger},
      {"com.microsoft.NhwcMaxPool", +[](OnnxNode& n) { return WithChannelsFirst(n, "MaxPool"); }},
      {"com.microsoft.QGemm", QGemm},
      {"com.microsoft.QLinearConcat", QLinearConcat},
      {"com.microsoft.QLinearConv", QLinearConv},
      {"com.microsoft.QLinearReduceMean",
       +[](OnnxNode& n) { return ThroughFloats(n, "ReduceMean", 1); }},
      {"com.microsoft.QLinearSoftmax", QLinearSoftmax},
      {"com.microsoft.QLinearWhere", QLinearWhere},
      {"com.microsoft.QLinearAdd", +[](OnnxNode& n) { return ThroughFloats(n, "Add", 2); }},
      {"com.microsoft.QLinearAveragePool",
       +[](OnnxNode& n) { return ThroughFloats(n, "AveragePool", 1); }},
      {"com.microsoft.QLinearGlobalAveragePool",
       +[](OnnxNode& n) { return ThroughFloats(n, "GlobalAveragePool", 1); }},
      {"com.microsoft.QLinearLeakyRelu",
       +[](OnnxNode& n) { return ThroughFloats(n, "LeakyRelu", 1); }},
      {"com.microsoft.QLinearMul", +[](OnnxNode& n) { return ThroughFloats(n, "Mul", 2); }},
      {"com.microsoft.QLinearSigmoid", +[](OnnxNode& n) { return ThroughFloats(n, "Sigmoid", 1); }},
      {"com.microsoft.QuantizeLinear", QuantizeLinear},
  };
}

}  // namespace kiln::compiler
