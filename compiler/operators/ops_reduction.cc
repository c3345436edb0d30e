// Operators that combine elements along whole axes: reductions, normalisations and matrix products.

#include <algorithm>
#include <limits>
#include <utility>

#include "compiler/operators/formula.h"
#include "compiler/operators/indexing.h"
#include "compiler/operators/op_table.h"
#include "compiler/operators/weight_products.h"

namespace kiln::compiler {
namespace {

// Drops the axes that were reduced, unless `keepdims` says otherwise.
Value Finish(OnnxNode& n, Value reduced, const Axes& axes) {
  Exprs shape;
  for (int d = 0; d < reduced.rank(); ++d) {
    if (n.Flag("keepdims", true) || !std::ranges::binary_search(axes, d))
      shape.push_back(reduced.shape()[d]);
  }
  return n.Reshape(reduced, shape);
}

using Reducer = Value (*)(OnnxNode&, Value, const Axes&);

template <Reducer kReducer>
Value Reduction(OnnxNode& n) {
  const Value x = n.In(0);
  Axes axes = n.AxesFrom("axes", 1, x.rank()).value_or(Axes());
  if (axes.empty() && !n.Flag("noop_with_empty_axes")) axes = AxisRange(0, x.rank());
  const Value wide = n.Cast(x, IsHalf(x.element()) ? ElementType::kFloat32 : x.element());
  return Finish(n, n.Cast(kReducer(n, wide, axes), x.element()), axes);
}

Value AsReal(OnnxNode& n, Value x) {
  return IsFloat(x.element()) ? x : n.Cast(x, ElementType::kFloat64);
}

template <Op kCombiner>
Value By(OnnxNode& n, Value x, const Axes& axes) {
  return n.Reduce(kCombiner, x, axes);
}
Value Average(OnnxNode& n, Value x, const Axes& axes) { return n.Mean(x, axes); }
Value L1(OnnxNode& n, Value x, const Axes& axes) {
  return n.Reduce(Op::kAdd, n.Map(Op::kAbs, {x}), axes);
}
Value SumSquare(OnnxNode& n, Value x, const Axes& axes) {
  return n.Reduce(Op::kAdd, n.Mul(x, x), axes);
}
Value L2(OnnxNode& n, Value x, const Axes& axes) {
  return n.Map(Op::kSqrt, {SumSquare(n, AsReal(n, x), axes)});
}
Value LogSum(OnnxNode& n, Value x, const Axes& axes) {
  return n.Map(Op::kLog, {n.Reduce(Op::kAdd, AsReal(n, x), axes)});
}

// The input is shifted by its maximum so that exp cannot overflow. An infinite maximum is not
// subtracted, because that would give NaN.
Value LogSumExp(OnnxNode& n, Value x, const Axes& axes) {
  x = AsReal(n, x);
  const Value most = n.Reduce(Op::kMax, x, axes);
  const Value finite =
      n.Less(n.Map(Op::kAbs, {most}), n.Scalar(x, std::numeric_limits<double>::infinity()));
  const Value shift = n.Select(finite, most, n.Scalar(x, 0));
  return n.Add(LogSum(n, n.Map(Op::kExp, {n.Sub(x, shift)}), axes), shift);
}

template <Op kCombiner>
Value ArgExtreme(OnnxNode& n) {
  const int64_t axis = NormalAxis(n.Int("axis", 0), n.In(0).rank());
  return Finish(n, PlaceOfExtreme(n, kCombiner, n.In(0), axis, n.Flag("select_last_index")),
                {axis});
}

// Before opset 13 the softmax family treats the axis and all after it as one.
Axes SoftmaxAxes(OnnxNode& n) {
  const int64_t axis = NormalAxis(n.Int("axis", n.opset() >= 13 ? -1 : 1), n.In(0).rank());
  return AxisRange(axis, n.opset() >= 13 ? axis + 1 : n.In(0).rank());
}

template <Op kOp>
Value Softmax(OnnxNode& n) {
  return n.Make(kOp, {n.In(0)}, n.In(0).type(), {{"axes", ToExprs(SoftmaxAxes(n))}});
}

Value Hardmax(OnnxNode& n) {
  const Axes axes = SoftmaxAxes(n);
  const std::span<const Expr> all = n.In(0).shape();
  const Exprs shape = {Product(all.first(axes[0])), Product(all.subspan(axes[0], axes.size())),
                       Product(all.subspan(axes.back() + 1))};
  const Value best = PlaceOfExtreme(n, Op::kMax, n.Reshape(n.In(0), shape), 1);
  const Value is_best = n.Map(Op::kEqual, {best, n.Iota(shape, Expr::Variable("i1"))});
  return n.Reshape(n.Cast(is_best, n.In(0).element()), n.In(0).shape());
}

Value Epsilon(OnnxNode& n, Value like) { return n.Scalar(like, n.Real("epsilon", 1e-5F)); }

Value Normalize(OnnxNode& n, Value x, const Axes& axes) {
  const Tensor epsilon = Tensor::Scalar(ElementType::kFloat32, {.real = n.Real("epsilon", 1e-5F)});
  return n.Make(Op::kNormalize, {x}, x.type(), {{"axes", ToExprs(axes)}, {"epsilon", epsilon}});
}

Axes TrailingAxes(OnnxNode& n) {
  return AxisRange(NormalAxis(n.Int("axis", -1), n.In(0).rank()), n.In(0).rank());
}

Values LayerNormalization(OnnxNode& n) {
  const Axes axes = TrailingAxes(n);
  Value y = n.Mul(Normalize(n, n.In(0), axes), n.Broadcast(n.In(1), n.In(0).shape()));
  if (n.HasInput(2)) y = n.Add(y, n.Broadcast(n.In(2), y.shape()));
  if (n.output_count() == 1) return {y};
  const Value x = n.Cast(n.In(0), ElementType::kFloat32);
  const Value mean = n.Mean(x, axes);
  const Value centred = n.Sub(x, mean);
  const Value deviation =
      n.Map(Op::kSqrt, {n.Add(n.Mean(n.Mul(centred, centred), axes), Epsilon(n, x))});
  return {y, mean, n.Div(n.Scalar(x, 1), deviation)};
}

Value RMSNormalization(OnnxNode& n) {
  const Value x =
      n.Cast(n.In(0), IsHalf(n.In(0).element()) ? ElementType::kFloat32 : n.In(0).element());
  const Value root = n.Map(Op::kSqrt, {n.Add(n.Mean(n.Mul(x, x), TrailingAxes(n)), Epsilon(n, x))});
  return n.Mul(n.Cast(n.Mul(x, n.Div(n.Scalar(x, 1), root)), n.In(1).element()), n.In(1));
}

// Returns an input that has one value for each channel (axis 1) of `x`, shaped to broadcast against
// `x`.
Value PerChannel(OnnxNode& n, size_t input, Value x) {
  Require(x.rank() >= 2, "the input needs a channel axis");
  Exprs shape(x.rank() - 1, 1);
  shape[0] = x.shape()[1];
  return n.Reshape(n.Cast(n.Fit(n.In(input), {shape[0]}), x.element()), shape);
}

Value ScaleAndShift(OnnxNode& n, Value x) {
  return n.Add(n.Mul(x, PerChannel(n, 1, x)), PerChannel(n, 2, x));
}

Values BatchNormalization(OnnxNode& n) {
  if (!n.Flag("spatial", true)) throw Unsupported("only spatial mode is supported");
  const Real x{&n, n.In(0)};
  Real mean{&n, PerChannel(n, 3, x.value)};
  Real variance{&n, PerChannel(n, 4, x.value)};
  Values results(1);
  if (n.Flag("training_mode")) {
    Axes others = AxisRange(1, x.value.rank());
    others[0] = 0;
    const auto update = [&](Real& running, const Real& terms) {
      const Real own = Real{&n, n.Mean(terms.value, others)}.Shaped(running.value.shape());
      const double momentum = n.Real("momentum", 0.9);
      const Real next = std::exchange(running, own) * momentum + own * (1 - momentum);
      results.push_back(next.Shaped({x.value.shape()[1]}).As(n.In(3).element()).value);
    };
    update(mean, x);
    update(variance, (x - mean) * (x - mean));
  }
  const Value scale = n.Div(PerChannel(n, 1, x.value),
                            n.Map(Op::kSqrt, {n.Add(variance.value, Epsilon(n, x.value))}));
  results[0] = n.Add(n.Mul((x - mean).value, scale), PerChannel(n, 2, x.value));
  return results;
}

// Normalises groups of channels. It takes the mean and the variance of each channel first, and
// merges those, so that the image keeps its shape and is read well in any layout. `scale` and
// `bias` are vectors, with one element for each channel or for each group.
Value NormalizeGroups(OnnxNode& n, Value image, const Expr& groups, Value scale, Value bias) {
  const Real x = Real{&n, image}.As(WorkingType(image));
  const Exprs& shape = image.shape();
  const Axes spatial = AxisRange(2, image.rank());
  const Exprs grouped = {shape[0], groups, FloorDiv(shape[1], groups)};
  const auto mean_of = [&](const Real& terms, const Axes& axes) {
    return Real{&n, n.Mean(terms.value, axes)};
  };
  const Real own_mean = mean_of(x, spatial);
  const Real centred = x - own_mean;
  const Real own_variance = mean_of(centred * centred, spatial).Shaped(grouped);
  const Real mean = mean_of(own_mean.Shaped(grouped), {2});
  const Real shift = own_mean.Shaped(grouped) - mean;
  const Real deviation =
      (mean_of(own_variance + shift * shift, {2}) + n.Real("epsilon", 1e-5F)).Of(Op::kSqrt);
  const auto by_group = [&](Value vector) {
    return Real{&n, vector}
        .As(x.value.element())
        .Shaped({groups, vector.shape()[0] == groups ? 1 : grouped[2]});
  };
  const auto by_channel = [&](const Real& value) {
    return Real{&n, n.InRowMajor(n.Broadcast(value.value, grouped))}.Shaped(own_mean.value.shape());
  };
  return ((x - by_channel(mean)) * by_channel(by_group(scale) / deviation) +
          by_channel(by_group(bias)))
      .As(image.element())
      .value;
}

// PyTorch writes a group normalisation as this operator on the image reshaped to [batch, group,
// rest].
Value InstanceNormalization(OnnxNode& n) {
  const Value x = n.In(0);
  Require(x.rank() >= 2, "the input needs a channel axis");
  Value image = x;
  while (image.op() == Op::kReshape || image.node->attributes.contains("reshapes"))
    image = image.operand(0);
  const Expr& groups = x.shape()[1];
  if (image == x || image.rank() < 3 || image.shape()[0] != x.shape()[0] || !groups.is_constant() ||
      groups == 0 || !image.shape()[1].is_constant() || Mod(image.shape()[1], groups) != 0)
    return ScaleAndShift(n, Normalize(n, x, AxisRange(2, x.rank())));
  return n.Reshape(
      NormalizeGroups(n, image, groups, n.Fit(n.In(1), {groups}), n.Fit(n.In(2), {groups})),
      x.shape());
}

// Before opset 21 the scale and bias are for each group rather than each channel.
Value GroupNormalization(OnnxNode& n) {
  const Value x = n.In(0);
  const int64_t groups = n.Int("num_groups");
  Require(x.rank() >= 2 && groups > 0,
          "the input needs a channel axis, and num_groups must be positive");
  n.dimensions().RequireEqual(
      n, Mod(x.shape()[1], groups), 0,
      Cat(groups, " groups do not divide the channels of an input of shape ", n.Show(x)));
  const Exprs count = {n.opset() < 21 ? groups : x.shape()[1]};
  return NormalizeGroups(n, x, groups, n.Fit(n.In(1), count), n.Fit(n.In(2), count));
}

Value LpNormalization(OnnxNode& n) {
  const Value x = n.In(0);
  Require(n.Int("p", 2) == 1 || n.Int("p", 2) == 2, "p must be 1 or 2");
  const Value norm =
      (n.Int("p", 2) == 1 ? L1 : L2)(n, x, {NormalAxis(n.Int("axis", -1), x.rank())});
  const Value zero = n.Scalar(x, 0);
  return n.Select(n.Map(Op::kEqual, {norm, zero}), zero, n.Div(x, norm));
}

Value GlobalAveragePool(OnnxNode& n) { return n.Mean(n.In(0), AxisRange(2, n.In(0).rank())); }
Value GlobalMaxPool(OnnxNode& n) {
  return n.Reduce(Op::kMax, n.In(0), AxisRange(2, n.In(0).rank()));
}

// A vector counts as a matrix of one row on the left and of one column on the right.
Value MatMul(OnnxNode& n) {
  const Value a = n.In(0);
  const Value b = n.In(1);
  const Value product = MatMulOrPacked(n, a.rank() == 1 ? n.Reshape(a, {1, a.shape()[0]}) : a,
                                       b.rank() == 1 ? n.Reshape(b, {b.shape()[0], 1}) : b);
  Exprs shape = product.shape();
  if (a.rank() == 1) shape.erase(shape.end() - 2);
  if (b.rank() == 1) shape.pop_back();
  return n.Reshape(product, shape);
}

Value Gemm(OnnxNode& n) {
  Require(n.In(0).rank() == 2 && n.In(1).rank() == 2,
          "the inputs must be matrices, not of the shapes ", n.In(0).shape(), " and ",
          n.In(1).shape());
  const auto side = [&](size_t input, const char* flag) {
    return n.Flag(flag) ? n.Transpose(n.In(input), {1, 0}) : n.In(input);
  };
  const auto scaled = [&](Value x, const char* factor) {
    if (n.Real(factor, 1) == 1) return x;
    const Value real = AsReal(n, x);
    return n.Cast(n.Mul(real, n.Scalar(real, n.Real(factor, 1))), x.element());
  };
  const Value a = side(0, "transA");
  const Value product = scaled(MatMulOrPacked(n, a, side(1, "transB")), "alpha");
  if (!n.HasInput(2) || n.Real("beta", 1) == 0) return product;
  return n.Add(product, n.Broadcast(scaled(n.In(2), "beta"), product.shape()));
}

Value FusedGemm(OnnxNode& n) {
  OnnxAttributes parameters;
  for (const std::string name : {"alpha", "beta", "gamma"}) {
    if (n.Has("activation_" + name)) parameters[name] = n.Get("activation_" + name);
  }
  return n.Activate(n.String("activation", "Identity"), Gemm(n), parameters);
}

}  // namespace

std::vector<OpRow> ReductionOps() {
  return {
      {"ArgMax", ArgExtreme<Op::kMax>},
      {"ArgMin", ArgExtreme<Op::kMin>},
      {"BatchNormalization", BatchNormalization},
      {"Gemm", Gemm},
      {"GlobalAveragePool", GlobalAveragePool},
      {"GlobalMaxPool", GlobalMaxPool},
      {"GroupNormalization", GroupNormalization},
      {"Hardmax", Hardmax},
      {"InstanceNormalization", InstanceNormalization},
      {"LayerNormalization", LayerNormalization},
      {"LogSoftmax", Softmax<Op::kLogSoftmax>},
      {"LpNormalization", LpNormalization},
      {"MatMul", MatMul},
      {"MeanVarianceNormalization", FunctionBody},
      {"NegativeLogLikelihoodLoss", FunctionBody},
      {"RMSNormalization", RMSNormalization},
      {"ReduceL1", Reduction<L1>, ".k"},
      {"ReduceL2", Reduction<L2>, ".k"},
      {"ReduceLogSum", Reduction<LogSum>, ".k"},
      {"ReduceLogSumExp", Reduction<LogSumExp>, ".k"},
      {"ReduceMax", Reduction<By<Op::kMax>>, ".k"},
      {"ReduceMean", Reduction<Average>, ".k"},
      {"ReduceMin", Reduction<By<Op::kMin>>, ".k"},
      {"ReduceProd", Reduction<By<Op::kMul>>, ".k"},
      {"ReduceSum", Reduction<By<Op::kAdd>>, ".k"},
      {"ReduceSumSquare", Reduction<SumSquare>, ".k"},
      {"Softmax", Softmax<Op::kSoftmax>},
      {"SoftmaxCrossEntropyLoss", FunctionBody},
      {"com.microsoft.FusedGemm", FusedGemm},
  };
}

}  // namespace kiln::compiler
