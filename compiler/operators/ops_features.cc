// The operators that prepare features for classical models, most of them from `ai.onnx.ml`.

#include <algorithm>
#include <cmath>
#include <span>

#include "compiler/operators/formula.h"
#include "compiler/operators/indexing.h"
#include "compiler/operators/op_table.h"

namespace kiln::compiler {
namespace {

constexpr int64_t kMaxNgramShapes = 256;

Real AsFloats(OnnxNode& n) { return Real{&n, n.In(0)}.As(ElementType::kFloat32); }

Value NeededAttribute(OnnxNode& n, std::initializer_list<const char*> names) {
  for (const char* name : names) {
    if (const Value value = n.Learned(name)) return value;
  }
  throw Unsupported("it needs the attribute '", Join(names, "' or '"),
                    "'; strings are not supported");
}

Value Scaler(OnnxNode& n) {
  const Real x = Real{&n, n.In(0)}.As(WorkingType(n.In(0)));
  const auto learned = [&](const char* name) {
    return Real{&n, NeededAttribute(n, {name})}.As(x.value.element());
  };
  return ((x - learned("offset")) * learned("scale")).As(ElementType::kFloat32).value;
}

Value Imputer(OnnxNode& n) {
  const Real x{&n, n.In(0)};
  const bool real = IsFloat(x.value.element());
  const Real imputed =
      Real{&n, NeededAttribute(n, {real ? "imputed_value_floats" : "imputed_value_int64s"})}.As(
          x.value.element());
  if (!real) return (x == x.Sized(n.Int("replaced_value_int64", 0))).Then(imputed, x).value;
  const double replaced = n.Real("replaced_value_float", 0);
  return (std::isnan(replaced) ? (x == x).Then(x, imputed)
                               : (x == x.Like(replaced)).Then(imputed, x))
      .value;
}

Value Normalizer(OnnxNode& n) {
  const Real x = AsFloats(n);
  const std::string kind = n.String("norm", "MAX");
  Require(kind == "MAX" || kind == "L1" || kind == "L2", "there is no norm '", kind, "'");
  const Axes last = {NormalAxis(-1, x.value.rank())};
  const Real norm = kind == "MAX" ? x.Reduced(Op::kMax, last)
                                  : (kind == "L1" ? x.Of(Op::kAbs).Reduced(Op::kAdd, last)
                                                  : (x * x).Reduced(Op::kAdd, last).Of(Op::kSqrt));
  return (norm == x.Like(0)).Then(x, x / norm).value;
}

Value Binarizer(OnnxNode& n) {
  const Real x = Real{&n, n.In(0)}.As(WorkingType(n.In(0)));
  return (x.Like(n.Real("threshold", 0)) < x).As(n.In(0).element()).value;
}

// A vector counts as a matrix of one row.
Value ArrayFeatureExtractor(OnnxNode& n) {
  const Value x = n.In(0).rank() == 1 ? n.Reshape(n.In(0), {1, n.In(0).shape()[0]}) : n.In(0);
  return Take(n, x, n.Reshape(n.In(1), {n.In(1).type().elements()}), NormalAxis(-1, x.rank()));
}

Value FeatureVectorizer(OnnxNode& n) {
  const Axes widths = n.Ints("inputdimensions", n.input_count(), 1);
  Values parts;
  for (const Value input : n.inputs()) {
    const int64_t leading = input.rank() > 1 ? 1 : 0;
    const Exprs shape = {Product(Part(input.shape(), 0, leading)),
                         Product(Part(input.shape(), leading, input.rank()))};
    const Value rows = n.Cast(n.Reshape(input, shape), ElementType::kFloat32);
    parts.push_back(n.Pad(rows, Exprs(2), {0, widths[parts.size()] - shape[1]}, n.Scalar(rows, 0)));
  }
  return n.Concat(parts, 1);
}

Real WithLastAxis(OnnxNode& n, Value x) { return {&n, n.Reshape(x, Joined({x.shape(), {1}}))}; }

Value OneHotEncoder(OnnxNode& n) {
  const Real matches =
      WithLastAxis(n, n.Cast(n.In(0), kInt64)) == Real{&n, NeededAttribute(n, {"cats_int64s"})};
  if (!n.Flag("zeros", true)) {
    const Real is_known = matches.Reduced(Op::kMax, {n.In(0).rank()});
    n.RequireAtMost(1, n.SizeIn(is_known.Reduced(Op::kMin, AxisRange(0, n.In(0).rank())).value),
                    "a value is in none of the categories");
  }
  return matches.As(ElementType::kFloat32).value;
}

Value LabelEncoder(OnnxNode& n) {
  const Real keys{&n, NeededAttribute(n, {"keys_tensor", "keys_int64s", "keys_floats"})};
  const Value values = n.Fit(
      NeededAttribute(n, {"values_tensor", "values_int64s", "values_floats"}), keys.value.shape());
  Value otherwise = IsFloat(values.element())
                        ? n.Scalar(values, n.Real("default_float", -0.0))
                        : n.Cast(n.Iota({}, n.Int("default_int64", -1)), values.element());
  if (const std::optional<Tensor> given =
          n.Has("default_tensor") ? n.Get("default_tensor").tensor : std::nullopt)
    otherwise = n.Constant(*given);
  const Real x = WithLastAxis(n, n.In(0));
  const Real matches =
      (x == keys) | ((x == x) | (keys == keys)).Of(Op::kNot);  // A NaN is a key too.
  const Expr count = values.shape()[0];
  const Real place = CountAlong(n, count, 0, 1);
  const Real found = matches.Then(place, place.Sized(count))
                         .Reduced(Op::kMin, {n.In(0).rank()})
                         .Shaped(n.In(0).shape());
  return LookUp(n, n.Concat({values, n.Reshape(otherwise, {1})}, 0), found.value);
}

// The map from labels to scores is given as the matrix of scores. The labels go into the metadata.
Value ZipMap(OnnxNode& n) {
  return n.In(0).rank() == 1 ? n.Reshape(n.In(0), {1, n.In(0).shape()[0]}) : n.In(0);
}

template <typename Number>
Value ListConstant(OnnxNode& n, std::span<const Number> numbers, ElementType type) {
  Tensor tensor{type, {std::ssize(numbers)}, {}};
  for (const Number number : numbers) {
    if constexpr (std::is_integral_v<Number>) {
      tensor.data.push_back({.integer = number});
    } else {
      tensor.data.push_back({.real = number});
    }
  }
  return n.Constant(std::move(tensor));
}

// Returns how often each n-gram of `pool`, a matrix, occurs in each row of `x`.
Real CountNgrams(OnnxNode& n, Value x, Value pool) {
  const int64_t length = pool.shape()[1].value();
  const int64_t skips = length == 1 ? 0 : n.Int("max_skip_count");
  if (skips * length > kMaxNgramShapes) throw Unsupported("max_skip_count is too large");
  Real counts{&n, n.Broadcast(n.Cast(n.Scalar(x, 0), ElementType::kFloat32),
                              {x.shape()[0], 1, pool.shape()[0]})};
  for (int64_t gap = 1;
       gap <= skips + 1 && length >= n.Int("min_gram_length") && length <= n.Int("max_gram_length");
       ++gap) {
    const Expr starts = Max(x.shape()[1] - (length - 1) * gap, 0);
    Real all = counts.Like(1).As(ElementType::kBool);
    for (int64_t k = 0; k < length; ++k)
      all = all & (WithLastAxis(n, n.Slice(x, 1, k * gap, starts)) ==
                   Real{&n, pool}.At(1, k).Shaped({pool.shape()[0]}));
    counts = counts + all.As(ElementType::kFloat32).Reduced(Op::kAdd, {1});
  }
  return counts.Shaped({x.shape()[0], pool.shape()[0]});
}

Value TfIdfVectorizer(OnnxNode& n) {
  if (!n.Has("pool_int64s")) throw Unsupported("strings are not supported");
  Require(n.In(0).rank() == 1 || n.In(0).rank() == 2, "the input must be a vector or a matrix");
  const Value x = n.Cast(ZipMap(n), kInt64);
  const std::span<const int64_t> pool = n.Get("pool_int64s").integers;
  const Axes& places = n.Get("ngram_indexes").integers;
  Axes starts = n.Get("ngram_counts").integers;
  starts.push_back(std::ssize(pool));
  Require(!places.empty() && starts.size() > 1 && starts[0] >= 0 && std::ranges::is_sorted(starts),
          "'ngram_counts' and 'ngram_indexes' do not fit the pool");
  Values parts;
  for (int64_t length = 1; length < std::ssize(starts); ++length) {
    const int64_t size = starts[length] - starts[length - 1];
    parts.push_back(
        CountNgrams(n, x,
                    n.Reshape(ListConstant(n, pool.subspan(starts[length - 1], size), kInt64),
                              {size / length, length}))
            .value);
  }
  const Value counts = n.Concat(parts, 1);
  const Exprs shape = {x.shape()[0], std::ranges::max(places) + 1};
  const Value indices = n.Broadcast(
      n.Fit(ListConstant<int64_t>(n, places, kInt64), {counts.shape()[1]}), counts.shape());
  Real y{&n, PutAlong(n, n.Broadcast(n.Scalar(counts, 0), shape), indices, counts, 1, Op::kAdd)};
  const std::string mode = n.String("mode", "TF");
  Require(mode == "TF" || mode == "IDF" || mode == "TFIDF", "there is no mode '", mode, "'");
  if (mode == "IDF") y = y.With(Op::kMin, y.Like(1));
  if (mode != "TF" && n.Has("weights"))
    y = y * Real{&n, ListConstant<double>(n, n.Get("weights").reals, ElementType::kFloat32)};
  return y.Shaped(Part(shape, 2 - n.In(0).rank(), 2)).value;
}

}  // namespace

std::vector<OpRow> FeatureOps() {
  return {{"TfIdfVectorizer", TfIdfVectorizer},
          {"ai.onnx.ml.ArrayFeatureExtractor", ArrayFeatureExtractor},
          {"ai.onnx.ml.Binarizer", Binarizer},
          {"ai.onnx.ml.FeatureVectorizer", FeatureVectorizer},
          {"ai.onnx.ml.Imputer", Imputer},
          {"ai.onnx.ml.LabelEncoder", LabelEncoder},
          {"ai.onnx.ml.Normalizer", Normalizer},
          {"ai.onnx.ml.OneHotEncoder", OneHotEncoder},
          {"ai.onnx.ml.Scaler", Scaler},
          {"ai.onnx.ml.ZipMap", ZipMap}};
}

}  // namespace kiln::compiler
