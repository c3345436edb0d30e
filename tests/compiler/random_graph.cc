#include "tests/compiler/random_graph.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <map>
#include <numeric>
#include <random>
#include <utility>

#include "compiler/ir/builder.h"
#include "compiler/ir/ranges.h"

namespace kiln::tests {
namespace {

using compiler::Attributes;
using compiler::Axes;
using compiler::Expr;
using compiler::Exprs;
using compiler::Op;
using compiler::Product;
using compiler::Substitution;
using compiler::Symbol;
using compiler::Tensor;
using compiler::Value;

using enum ElementType;

constexpr int kSymbols = 2;
constexpr int kRuns = 2;
constexpr int64_t kMaxElements = 30'000;
constexpr double kLargestDatum = 3;
constexpr double kLargestKept = 40;

struct Tracked {
  Value value;
  double bound = kLargestDatum;  // Of its magnitude.
  double error = 0;
};

class Generator {
 public:
  Generator(uint64_t seed, bool open) : random_(seed), b_(result_.model.graph), open_(open) {
    type_ = OneOf({kFloat32, kFloat32, kFloat32, kFloat32, kFloat32, kFloat32, kFloat64, kFloat16,
                   kBFloat16, kInt32, kInt64, kInt8, kUint16});
    for (int s = 0; s < (open ? kSymbols : 0); ++s) {
      const std::string name = Symbol(s).ToString();
      result_.model.symbol_names.push_back(name);
      for (Substitution& sizes : sizes_) {
        sizes[name] = OneOf({0, 1, 1, 2, 3, 4, 5, 6, 7, 9, 16, 17, 35});
        largest_[name] = compiler::Max(largest_[name], compiler::Max(sizes[name], 1));
      }
    }
    result_.runs.resize(kRuns);
  }

  RandomGraph Run() {
    for (int s = 0; s < (open_ ? kSymbols : 0); ++s) Source({Symbol(s)}, type_, false);
    pool_.push_back({Source(RandomShape(Between(0, 4)), type_, false)});
    for (int steps = Between(1, 10); steps > 0; --steps) Step();
    for (size_t i = 0; i < pool_.size(); ++i) {
      if (i + 1 < pool_.size() && Between(0, 3) > 0) continue;
      result_.model.graph.outputs.push_back(pool_[i].value);
      result_.model.output_names.push_back(Cat("y", i));
      result_.tolerances.push_back(pool_[i].error);
    }
    for (int number = 0; const auto& node : result_.model.graph.nodes)
      node->origin = Cat(node->op, number++);
    return std::move(result_);
  }

 private:
  int Between(int64_t low, int64_t high) {
    return static_cast<int>(low + static_cast<int64_t>(random_() % (high - low + 1)));
  }
  bool Coin() { return Between(0, 1) == 1; }
  template <typename T>
  T OneOf(std::initializer_list<T> choices) {
    return choices.begin()[random_() % choices.size()];
  }
  int64_t Largest(const Expr& size) const { return compiler::Substitute(size, largest_).value(); }
  int AxisOf(Value x) { return Between(0, x.rank() - 1); }

  Expr RandomSize() {
    return open_ && Between(0, 2) == 0 ? Symbol(Between(0, kSymbols - 1))
                                       : OneOf({1, 1, 2, 3, 4, 5, 7, 8, 12, 16, 17, 31, 48, 70});
  }

  Exprs RandomShape(int rank) {
    Exprs shape(rank);
    do {
      for (Expr& size : shape) size = RandomSize();
    } while (Largest(Product(shape)) > kMaxElements / 4);
    return shape;
  }

  Tensor Data(const Exprs& shape, ElementType type, int64_t low, int64_t high) {
    Tensor tensor = Tensor::Zeros(type, compiler::ValuesOf(shape));
    for (compiler::Element& element : tensor.data)
      element = compiler::FromInteger(type, Between(low, high));
    return tensor;
  }

  Value Source(const Exprs& shape, ElementType type, bool may_be_weight, int64_t low = -3,
               int64_t high = 3) {
    if (may_be_weight && std::ranges::all_of(shape, &Expr::is_constant) && Between(0, 2) > 0) {
      if (Between(0, 5) == 0) return b_.Constant(Data(shape, type, low, high));
      result_.weights.push_back(Data(shape, type, low, high));
      return b_.Make(Op::kWeight, {}, {type, shape},
                     {{"index", Expr(std::ssize(result_.weights) - 1)}});
    }
    for (int run = 0; run < kRuns; ++run)
      result_.runs[run].push_back(Data(compiler::Substitute(shape, sizes_[run]), type, low, high));
    result_.model.input_names.push_back(Cat("x", result_.model.input_names.size()));
    return b_.Input({type, shape});
  }

  // An earlier value of that shape if there is one, or else a new one.
  Tracked WithShape(const Exprs& shape) {
    const Tracked& earlier = pool_[Between(0, std::ssize(pool_) - 1)];
    return earlier.value.shape() == shape ? earlier : Tracked{Source(shape, type_, true)};
  }

  Tracked PartnerOf(Value x) {
    const Tracked& earlier = pool_[Between(0, std::ssize(pool_) - 1)];
    if (earlier.value.rank() == x.rank() &&
        std::ranges::equal(earlier.value.shape(), x.shape(),
                           [](const Expr& a, const Expr& b) { return a == b || a == 1; }))
      return earlier;
    Exprs shape(x.shape().begin() + Between(0, x.rank()), x.shape().end());
    for (Expr& size : shape) size = Between(0, 3) == 0 ? 1 : size;
    return WithShape(shape);
  }

  // The result of `steps` roundings, which are exact while the values are small whole numbers.
  Tracked Rounded(Value value, double bound, double error, double steps = 1) const {
    const double unit = type_ == kBFloat16 ? 0x1p-8 : (type_ == kFloat16 ? 0x1p-11 : 0x1p-23);
    const bool exact = !IsFloat(type_) || (error == 0 && bound * unit <= 1);
    return {value, bound, exact ? 0 : error + 2 * bound * std::max(unit, steps * 0x1p-23)};
  }

  void Step() {
    using Make = Tracked (Generator::*)(const Tracked&);
    const Tracked x = Between(0, 3) > 0 ? pool_.back() : pool_[Between(0, std::ssize(pool_) - 1)];
    const Make make =
        x.value.rank() == 0
            ? OneOf<Make>({&Generator::Unary, &Generator::Binary, &Generator::Widen})
            : OneOf<Make>(
                  {&Generator::Unary, &Generator::Unary, &Generator::Binary, &Generator::Binary,
                   &Generator::Binary, &Generator::Widen, &Generator::Transpose,
                   &Generator::Reshape, &Generator::Slice, &Generator::Join, &Generator::Indexed,
                   &Generator::Reduce, &Generator::Reduce, &Generator::Normalize, &Generator::Order,
                   &Generator::MatMul, &Generator::MatMul, &Generator::Slide, &Generator::Slide});
    Tracked y = (this->*make)(x);
    if (!y.value || Largest(y.value.type().elements()) > kMaxElements || y.error > 0.5 ||
        (IsHalf(type_) && y.bound > 6e4))
      return;
    if (IsFloat(type_) && y.bound > kLargestKept * kLargestKept) {
      y = {b_.Map(Op::kMin, {b_.Map(Op::kMax, {y.value, b_.Scalar(y.value, -kLargestKept)}),
                             b_.Scalar(y.value, kLargestKept)}),
           kLargestKept, y.error};
    }
    pool_.push_back(y);
  }

  Tracked Unary(const Tracked& x) {
    const Value v = x.value;
    if (!IsFloat(type_) || Coin()) {
      if (x.error == 0 && x.bound < 100 && Between(0, 3) == 0)
        return {
            b_.Cast(b_.Cast(v, OneOf({kInt8, kInt32, kInt64, kFloat16, kFloat64, kBool})), type_),
            x.bound};
      return {Coin() ? b_.Map(OneOf({Op::kNeg, Op::kAbs}), {v})
                     : b_.Map(Op::kMax, {v, b_.Scalar(v, 0)}),
              x.bound, x.error};
    }
    // Each of these has a slope of at most 1.2.
    const Op op = OneOf({Op::kTanh, Op::kErf, Op::kExp, Op::kSqrt, Op::kLog, Op::kSin});
    const bool grows = op == Op::kSqrt || op == Op::kLog;
    const Value argument = op == Op::kExp
                               ? b_.Map(Op::kNeg, {b_.Map(Op::kAbs, {v})})
                               : (grows ? b_.Add(b_.Map(Op::kAbs, {v}), b_.Scalar(v, 1)) : v);
    return Rounded(b_.Map(op, {argument}), grows ? x.bound + 1 : 1, 1.2 * x.error + 1e-9, 4);
  }

  Tracked Binary(const Tracked& x) {
    const Tracked y = PartnerOf(x.value);
    const Op op = OneOf({Op::kAdd, Op::kSub, Op::kMul, Op::kMin, Op::kMax, Op::kSelect});
    if (op == Op::kSelect) {
      return x.error + y.error > 0 ? Tracked()
                                   : Tracked{b_.Select(b_.Less(x.value, y.value),
                                                       b_.Map(Op::kNeg, {x.value}), y.value),
                                             std::max(x.bound, y.bound)};
    }
    const Value result = Coin() ? b_.Map(op, {x.value, y.value}) : b_.Map(op, {y.value, x.value});
    if (op == Op::kMul)
      return Rounded(result, x.bound * y.bound, x.error * (y.bound + y.error) + y.error * x.bound);
    return Rounded(result, x.bound + y.bound, x.error + y.error);
  }

  static Tracked Moved(const Tracked& x, Value value) { return {value, x.bound, x.error}; }

  Tracked Widen(const Tracked& x) {
    Exprs shape = x.value.shape();
    for (Expr& size : shape) size = size == 1 ? RandomSize() : size;
    if (shape.size() < 4) shape.insert(shape.begin(), RandomSize());
    return Moved(x, b_.Broadcast(x.value, shape));
  }

  Tracked Transpose(const Tracked& x) {
    Axes order(x.value.rank());
    std::iota(order.begin(), order.end(), 0);
    for (int d = 0; d < x.value.rank(); ++d) std::swap(order[d], order[Between(0, d)]);
    return Moved(x, b_.Transpose(x.value, order));
  }

  Tracked Reshape(const Tracked& x) {
    Exprs shape = x.value.shape();
    const int axis = AxisOf(x.value);
    const int factor = OneOf({1, 2, 3, 4});
    if (axis > 0 && Coin()) {
      shape[axis - 1] = shape[axis - 1] * shape[axis];
      shape.erase(shape.begin() + axis);
    } else if (compiler::Mod(shape[axis], factor) == 0 && shape.size() < 5) {
      shape[axis] = compiler::FloorDiv(shape[axis], factor);
      shape.insert(shape.begin() + axis + Between(0, 1), factor);
    }
    return Moved(x, b_.Reshape(x.value, shape));
  }

  Tracked Slice(const Tracked& x) {
    const int axis = AxisOf(x.value);
    const Expr& size = x.value.shape()[axis];
    const int step = OneOf({1, 1, 2, -1, -3});
    const Expr skipped = compiler::FloorDiv(size, OneOf({2, 3, 100}));
    return Moved(x, b_.Slice(x.value, axis, step > 0 ? skipped : size - 1 - skipped,
                             CeilDiv(size - skipped, std::abs(step)), step));
  }

  Tracked Join(const Tracked& x) {
    const int axis = AxisOf(x.value);
    Exprs shape = x.value.shape();
    if (Coin()) {
      Exprs before(shape.size());
      Exprs after(shape.size());
      before[axis] = Between(0, 3);
      after[AxisOf(x.value)] = Between(0, 2);
      return {b_.Pad(x.value, before, after, b_.Scalar(x.value, Between(0, 1))),
              std::max(x.bound, 1.0), x.error};
    }
    if (Coin()) shape[axis] = RandomSize();
    const Tracked y = WithShape(shape);
    return {b_.Concat(Coin() ? compiler::Values{x.value, y.value}
                             : compiler::Values{y.value, x.value, y.value},
                      axis),
            std::max(x.bound, y.bound), std::max(x.error, y.error)};
  }

  Tracked Indexed(const Tracked& x) {
    const int axis = AxisOf(x.value);
    Exprs shape = x.value.shape();
    const Expr limit = std::exchange(shape[axis], RandomSize());
    if (!limit.is_constant() || limit == 0 || Largest(Product(shape)) > kMaxElements) return {};
    Exprs own = shape;
    for (Expr& size : own) size = Coin() ? 1 : size;
    const Value indices = Source(own, kInt64, true, -limit.value(), limit.value() - 1);
    Exprs index = compiler::Variables("i", shape.size());
    index[axis] = Expr::Variable("g0");
    Attributes attributes = {{"index", index}, {"limits", Exprs{limit}}};
    if (Between(0, 2) > 0)
      return Moved(x, b_.Make(Op::kGather, {x.value, indices}, {type_, shape}, attributes));
    const Tracked updates = WithShape(shape);
    const auto count = static_cast<double>(Largest(shape[axis]));
    attributes["combiner"] = Cat(OneOf({Op::kCopy, Op::kAdd, Op::kMax}));
    return Rounded(b_.Make(Op::kScatter, {x.value, updates.value, indices},
                           {type_, x.value.shape()}, attributes),
                   x.bound + count * updates.bound, x.error + count * updates.error, count);
  }

  // Also gives how many elements they hold.
  Axes SomeAxes(Value x, double& count) {
    Axes axes;
    count = 1;
    for (int d = 0, sure = Coin() ? x.rank() - 1 : AxisOf(x); d < x.rank(); ++d) {
      if (d == sure || Between(0, 3) == 0)
        count *= static_cast<double>(Largest(x.shape()[axes.emplace_back(d)]));
    }
    return axes;
  }

  Tracked Reduce(const Tracked& x) {
    double count = 0;
    const Axes axes = SomeAxes(x.value, count);
    if (Coin())
      return Rounded(b_.Reduce(Op::kAdd, x.value, axes), x.bound * count, x.error * count, count);
    // The clamp takes care of an empty axis.
    const bool least = Coin();
    const Value extreme = b_.Reduce(least ? Op::kMin : Op::kMax, x.value, axes);
    return {b_.Map(least ? Op::kMin : Op::kMax, {extreme, b_.Scalar(extreme, least ? 3 : 0)}),
            x.bound + 3, x.error};
  }

  Tracked Normalize(const Tracked& x) {
    double count = 0;
    Attributes attributes = {{"axes", compiler::ToExprs(SomeAxes(x.value, count))}};
    if (!IsFloat(type_)) return {};
    const double error = x.error + x.bound * (count + 8) * 0x1p-23;
    if (Coin())
      return Rounded(b_.Make(Op::kSoftmax, {x.value}, x.value.type(), attributes), 1, 2 * error,
                     count);
    attributes["epsilon"] = Tensor::Scalar(kFloat32, {.real = 1});
    return Rounded(b_.Make(Op::kNormalize, {x.value}, x.value.type(), attributes), std::sqrt(count),
                   2 * error * (1 + std::sqrt(count)), count);
  }

  Tracked Order(const Tracked& x) {
    const int axis = AxisOf(x.value);
    Exprs shape = x.value.shape();
    const auto count = static_cast<double>(Largest(shape[axis]));
    if (Between(0, 2) == 0)
      return Rounded(b_.Scan(Op::kAdd, x.value, axis), x.bound * count, x.error * count, count);
    if (x.error > 0 || count > 200) return {};
    if (Coin())
      return {b_.Cast(b_.Sort(x.value, axis, CeilDiv(shape[axis], Between(1, 2)), Coin()), type_),
              count};
    shape[axis] = 1;
    const Attributes attributes = {{"combiner", Cat(Coin() ? Op::kMin : Op::kMax)},
                                   {"axes", Exprs{axis}},
                                   {"last", Expr(Between(0, 1))}};
    return {b_.Cast(b_.Make(Op::kArgReduce, {x.value}, {kInt64, shape}, attributes), type_), count};
  }

  Tracked Products(Value value, const Tracked& x, const Tracked& y, const Expr& depth) const {
    const auto count = static_cast<double>(Largest(depth));
    return Rounded(value, x.bound * y.bound * count,
                   (x.error * (y.bound + y.error) + y.error * x.bound) * count, count);
  }

  Tracked MatMul(const Tracked& x) {
    if (x.value.rank() < 2) return {};
    const bool on_left = Between(0, 3) > 0;
    const Expr depth = x.value.shape()[x.value.rank() - (on_left ? 1 : 2)];
    Exprs shape(x.value.shape().begin() + Between(0, x.value.rank() - 2),
                x.value.shape().end() - 2);
    const bool transposed = Between(0, 2) == 0;
    shape.insert(shape.end(), {depth, RandomSize()});
    if (on_left == transposed) std::swap(shape.end()[-1], shape.end()[-2]);
    if (Largest(Product(shape)) > kMaxElements) return {};
    Tracked y = WithShape(shape);
    Axes order(shape.size());
    std::iota(order.begin(), order.end(), 0);
    if (transposed) std::swap(order.end()[-1], order.end()[-2]);
    y.value = b_.Transpose(y.value, order);
    return Products(on_left ? b_.MatMul(x.value, y.value) : b_.MatMul(y.value, x.value), x, y,
                    depth);
  }

  // A convolution or a pooling.
  Tracked Slide(const Tracked& x) {
    Exprs shape = x.value.shape();
    if (shape.size() < 3 || !shape[1].is_constant() || shape[1] == 0) return {};
    Exprs taps;
    std::map<std::string, Exprs> lists;
    Exprs index = compiler::Variables("i", shape.size());
    for (size_t d = 2; d < shape.size(); ++d) {
      const Expr stride = lists["strides"].emplace_back(OneOf({1, 1, 2}));
      const Expr dilation = lists["dilations"].emplace_back(OneOf({1, 1, 2}));
      const Expr reach = (taps.emplace_back(OneOf({1, 2, 3, 3})) - 1) * dilation;
      const Expr before = lists["pads"].emplace_back(Between(0, reach.value()));
      shape[d] = compiler::ProveAtMost(reach + 1, shape[d]) && Coin()
                     ? CeilDiv(shape[d] + before - reach, stride)
                     : CeilDiv(shape[d], stride);
      index[d] = index[d] * stride + Expr::Variable(Cat("r", d - 2)) * dilation - before;
    }
    if (Between(0, 3) == 0) {
      const Value sum = b_.Make(Op::kWindow, {x.value}, {type_, shape},
                                {{"combiner", "add"}, {"extents", taps}, {"index", index}});
      return Products(sum, x, {{}, 1}, Product(taps));
    }
    const int64_t channels = shape[1].value();
    const int64_t groups = OneOf<int64_t>({1, 1, channels, channels % 2 == 0 ? 2 : 1});
    shape[1] = groups *
               (groups == channels && groups > 1 ? OneOf({1, 1, 2}) : OneOf({1, 3, 8, 16, 20, 40}));
    taps.insert(taps.begin(), {shape[1], channels / groups});
    if (Largest(Product(shape)) > kMaxElements || Largest(Product(taps)) > kMaxElements) return {};
    const Tracked filter = WithShape(taps);
    Attributes attributes(lists.begin(), lists.end());
    attributes["groups"] = Expr(groups);
    return Products(b_.Make(Op::kConv, {x.value, filter.value}, {type_, shape}, attributes), x,
                    filter, Product(std::span(taps).subspan(1)));
  }

  std::mt19937_64 random_;
  RandomGraph result_;
  compiler::Builder b_;
  bool open_;
  ElementType type_;
  std::array<Substitution, kRuns> sizes_;
  Substitution largest_;
  std::vector<Tracked> pool_;
};

}  // namespace

RandomGraph MakeRandomGraph(uint64_t seed, bool open_dimensions) {
  return Generator(seed, open_dimensions).Run();
}

}  // namespace kiln::tests
