#pragma once

#include "compiler/operators/onnx_node.h"

namespace kiln::compiler {

// Wraps a value of the graph, so that formulas can be written with C++ operators.
struct Real {
  OnnxNode* n;
  Value value;

  Real Of(Op op) const { return {n, n->Map(op, {value})}; }
  Real With(Op op, const Real& other) const { return {n, n->Map(op, {value, other.value})}; }
  Real Like(double number) const { return {n, n->Scalar(value, number)}; }
  Real Sized(const Expr& size) const { return {n, n->Cast(n->Iota({}, size), value.element())}; }
  Real Clamped(const Real& low, const Real& high) const {
    return With(Op::kMax, low).With(Op::kMin, high);
  }
  // Treats this value as a condition, and selects `yes` where it is true and `no` elsewhere.
  Real Then(const Real& yes, const Real& no) const {
    return {n, n->Select(value, yes.value, no.value)};
  }

  Real As(ElementType type) const { return {n, n->Cast(value, type)}; }
  Real Shaped(const Exprs& shape) const { return {n, n->Reshape(value, shape)}; }
  Real Reduced(Op combiner, const Axes& axes) const {
    return {n, n->Reduce(combiner, value, axes)};
  }
  // Returns the element at `index` along `axis`, which is kept with extent 1.
  Real At(int64_t axis, const Expr& index) const { return {n, n->Slice(value, axis, index, 1)}; }
  Real operator==(const Real& other) const { return With(Op::kEqual, other); }
  Real operator<=(const Real& other) const { return With(Op::kLessEqual, other); }
  Real operator&(const Real& other) const { return With(Op::kAnd, other); }
  Real operator|(const Real& other) const { return With(Op::kOr, other); }
  Real operator/(double number) const { return *this / Like(number); }
  Real operator+(const Real& other) const { return With(Op::kAdd, other); }
  Real operator-(const Real& other) const { return With(Op::kSub, other); }
  Real operator*(const Real& other) const { return With(Op::kMul, other); }
  Real operator/(const Real& other) const { return With(Op::kDiv, other); }
  Real operator<(const Real& other) const { return With(Op::kLess, other); }
  Real operator+(double number) const { return *this + Like(number); }
  Real operator-(double number) const { return *this - Like(number); }
  Real operator*(double number) const { return *this * Like(number); }
  Real operator<(double number) const { return *this < Like(number); }
};

// Returns 0, 1, 2... along `axis` of a tensor of rank `rank`, as numbers of `type`.
inline Real CountAlong(OnnxNode& n, const Expr& size, int64_t axis, int64_t rank,
                       ElementType type = kInt64) {
  return {&n, n.Cast(n.Iota(AlongAxis(size, axis, rank), Expr::Variable("i0")), type)};
}

// Returns the float type in which to compute on `x`.
inline ElementType WorkingType(Value x) {
  return x.element() == ElementType::kFloat64 ? x.element() : ElementType::kFloat32;
}

}  // namespace kiln::compiler
