// Quantised operators. Products of integers are exact, in int32.

#include "compiler/onnx/op_table.h"
#include "compiler/onnx/tensor_proto.h"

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
  if (block == 0) return n.Reshape(given, AlongAxis(x.shape()[axis], axis, x.rank()));
  Require(block > 0, "block_size must not be negative");
  const Exprs index = Variables("i", x.rank());
  return n.Remap(n.Fit(given, Resized(x.shape(), axis, CeilDiv(x.shape()[axis], block))), x.shape(),
                 Resized(index, axis, FloorDiv(index[axis], block)));
}

// Returns an input minus its zero point, in int32.
Value Centred(OnnxNode& n, size_t input, size_t zero_point, int64_t axis) {
  const Value x = n.Cast(n.In(input), kInt32);
  return n.HasInput(zero_point) ? n.Sub(x, n.Cast(Parameter(n, zero_point, x, axis), kInt32)) : x;
}

// Rounds `scaled`, adds the zero point if there is one, and casts to `type`. The cast saturates.
Value Rounded(OnnxNode& n, Value scaled, Value zero_point, ElementType type) {
  Require(IsInteger(type), "cannot quantise to ", type);
  const Value whole = n.Map(Op::kRound, {n.Cast(scaled, kFloat32)});
  return n.Cast(zero_point ? n.Add(whole, n.Cast(zero_point, kFloat32)) : whole, type);
}

ElementType TypeAttribute(OnnxNode& n, const std::string& name, ElementType otherwise) {
  return n.Flag(name) ? ElementTypeOf(static_cast<int>(n.Int(name))) : otherwise;
}

Value QuantizeLinear(OnnxNode& n) {
  const ElementType precision = TypeAttribute(n, "precision", n.In(1).element());
  const Value x = n.Cast(n.In(0), precision);
  const Value scaled = n.Div(x, n.Cast(Parameter(n, 1, x, n.Int("axis", 1)), precision));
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
  return n.Cast(Dequantized(n, 0), TypeAttribute(n, "output_dtype", n.In(1).element()));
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

Value QLinearConv(OnnxNode& n) {
  return Requantized(
      n,
      n.Call("Conv", {Centred(n, 0, 2, 1), Centred(n, 3, 5, 0), n.HasInput(8) ? n.In(8) : Value()},
             n.attributes())[0],
      1, 1);
}

// Dequantises the inputs, applies the ordinary operator `op`, and quantises its result.
Value ThroughFloats(OnnxNode& n, const std::string& op, size_t inputs) {
  Values real;
  for (size_t i = 0; i < inputs; ++i) real.push_back(Dequantized(n, 3 * i));
  if (n.Flag("channels_last")) throw Unsupported("channels_last is not supported");
  const Value result = n.Call(op, real, n.attributes())[0];
  const Value scaled = n.Div(result, Parameter(n, 3 * inputs, result, 1));
  return Rounded(n, scaled, Parameter(n, 3 * inputs + 1, result, 1), n.In(0).element());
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
