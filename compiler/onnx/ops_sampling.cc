// Operators that sample an image between its elements: Resize and GridSample.

#include <algorithm>
#include <cmath>

#include "compiler/onnx/indexing.h"
#include "compiler/onnx/op_table.h"

namespace kiln::compiler {
namespace {

constexpr int64_t kMaxTaps = 256;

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

Real IsOutside(const Real& at, const Real& last) { return (at < 0).With(Op::kOr, last < at); }

Real TriangleWeight(const Real& distance) {
  return (distance.Like(1) - distance).With(Op::kMax, distance.Like(0));
}

// Keys's cubic convolution kernel.
Real CubicWeight(const Real& d, double a) {
  const Real near = (d * (a + 2) - (a + 3)) * d * d + 1;
  const Real far = ((d * a - 5 * a) * d + 8 * a) * d - 4 * a;
  return (d < 1).Then(near, (d < 2).Then(far, d.Like(0)));
}

struct Tap {
  Real place;
  Real weight;
};

// Returns the input positions and weights that interpolate at `at`. A `sharpness` below 1 widens
// the kernel, for antialiasing.
std::vector<Tap> TapsAround(const Real& at, bool cubic, double coefficient, double sharpness = 1) {
  const double radius = std::ceil((cubic ? 2 : 1) / sharpness);
  if (radius * 2 > kMaxTaps)
    throw Unsupported("antialiasing with more than ", kMaxTaps, " taps is not supported");
  std::vector<Tap> taps;
  for (int k = 1 - static_cast<int>(radius); k <= radius; ++k) {
    const Real place = at.Of(Op::kFloor) + k;
    const Real distance = (place - at).Of(Op::kAbs) * sharpness;
    taps.push_back({place, cubic ? CubicWeight(distance, coefficient) : TriangleWeight(distance)});
  }
  return taps;
}

ElementType WorkingType(Value x) {
  return x.element() == ElementType::kFloat64 ? x.element() : ElementType::kFloat32;
}
Value BackTo(OnnxNode& n, ElementType type, Value x) {
  return n.Cast(IsFloat(type) ? x : n.Map(Op::kRound, {x}), type);
}

// One axis of a Resize. The scale is a fraction, so that whole ratios of sizes stay exact.
struct Scaling {
  int64_t axis;
  Expr from;
  Expr to;
  Real numerator;
  Real denominator;
  Real roi_start;
  Real roi_end;
};

class Resizer {
 public:
  explicit Resizer(OnnxNode& n)
      : n_(n),
        old_(n.opset() < 11),
        mode_(n.String("mode", "nearest")),
        transform_(n.String("coordinate_transformation_mode", old_ ? "asymmetric" : "half_pixel")),
        one_{&n, n.Constant(Tensor::Scalar(ElementType::kFloat64, {.real = 1}))} {
    Require(mode_ == "nearest" || mode_ == "linear" || mode_ == "bilinear" || mode_ == "cubic",
            "there is no mode '", mode_, "'");
  }

  // The innermost axis is resized first, while the image is still small. The other axes then read
  // whole rows.
  Value Run() {
    Value x = n_.In(0);
    const ElementType type = x.element();
    if (mode_ != "nearest") x = n_.Cast(x, WorkingType(x));
    std::vector<Scaling> scalings = Scalings();
    std::ranges::sort(scalings, std::greater(), &Scaling::axis);
    for (const Scaling& s : scalings) {
      if (s.from != s.to || transform_.starts_with("tf_") || ScaleOf(s) != 1) x = Along(x, s);
    }
    return mode_ == "nearest" ? x : BackTo(n_, type, x);
  }

 private:
  Real Entry(Value vector, int64_t k) const {
    return {&n_, n_.Cast(n_.Reshape(n_.Slice(vector, 0, k, 1), {}), ElementType::kFloat64)};
  }
  bool Given(size_t input) const {
    return n_.HasInput(input) && n_.In(input).type().elements() != 0;
  }

  // Returns the scale of an axis, or NaN if it is not known at compile time.
  double ScaleOf(const Scaling& s) const {
    if (s.numerator.value == s.denominator.value) return 1;
    const Tensor* known = n_.knowledge().values.Find((s.numerator / s.denominator).value);
    return known == nullptr ? std::nan("") : known->data[0].real;
  }

  Value GivenScales() const {
    if (!n_.Has("scales")) return n_.In(old_ ? 1 : 2);
    Tensor scales{ElementType::kFloat32, {std::ssize(n_.Get("scales").reals)}, {}};
    for (const double scale : n_.Get("scales").reals) scales.data.push_back({.real = scale});
    return n_.Constant(scales);
  }

  std::vector<Scaling> Scalings() const {
    const Value x = n_.In(0);
    const Axes axes = n_.Has("axes") ? n_.Get("axes").integers : AxisRange(0, x.rank());
    const int64_t count = std::ssize(NormalAxes(axes, x.rank()));
    const bool cropped = transform_ == "tf_crop_and_resize";
    const Value roi = cropped ? n_.Fit(n_.In(1), {2 * count}) : Value();
    const Exprs sizes = Given(3) ? n_.SizesIn(n_.Fit(n_.In(3), {count})) : Exprs();
    std::vector<Scaling> all;
    for (int64_t k = 0; k < count; ++k) {
      const int64_t axis = NormalAxis(axes[k], x.rank());
      Scaling& s =
          all.emplace_back(axis, x.shape()[axis], 0, one_, one_, cropped ? Entry(roi, k) : one_,
                           cropped ? Entry(roi, count + k) : one_);
      if (Given(3)) {
        s.to = sizes[k];
        if (s.to == s.from) continue;
        s.numerator = one_.Sized(s.to);
        s.denominator = one_.Sized(s.from);
      } else {
        s.numerator = Entry(n_.Fit(GivenScales(), {count}), k);
        s.to = ScaledSize(s);
      }
    }
    if (Given(3) && count > 0) KeepAspectRatio(all);
    return all;
  }

  // Returns the resized extent of an axis. The product is rounded to float32, as in ONNX's own
  // shape inference.
  Expr ScaledSize(const Scaling& s) const {
    const double scale = ScaleOf(s);
    Require(!(scale <= 0), "a scale must be above zero");
    if (scale == std::floor(scale) && scale <= kMaxElements)
      return s.from * static_cast<int64_t>(scale);
    return n_.SizeIn(
        n_.Cast(n_.Cast((one_.Sized(s.from) * s.numerator).value, ElementType::kFloat32), kInt64),
        false);
  }

  void KeepAspectRatio(std::vector<Scaling>& all) const {
    const std::string policy = n_.String("keep_aspect_ratio_policy", "stretch");
    if (policy == "stretch") return;
    Require(policy == "not_larger" || policy == "not_smaller", "there is no policy '", policy, "'");
    Real scale = all[0].numerator / all[0].denominator;
    for (const Scaling& s : all)
      scale = scale.With(policy == "not_larger" ? Op::kMin : Op::kMax, s.numerator / s.denominator);
    for (Scaling& s : all) {
      s.numerator = scale;
      s.denominator = one_;
      s.to = n_.SizeIn(n_.Cast((scale * one_.Sized(s.from) + 0.5).value, kInt64), false);
    }
  }

  // Returns the input coordinate of each element of the result, along one axis.
  Real Source(const Scaling& s) const {
    const Real at{&n_, n_.Cast(n_.Iota({s.to}, Expr::Variable("i0")), ElementType::kFloat64)};
    const Real last = one_.Sized(s.from - 1);
    const Real length =
        one_.Sized(s.from) * s.numerator / s.denominator;  // It may have a fraction.
    const Real several = one_ < length;
    const Real centre = (at + 0.5) * s.denominator / s.numerator;
    if (transform_ == "half_pixel") return centre - 0.5;
    if (transform_ == "half_pixel_symmetric")
      return centre - 0.5 + one_.Sized(s.from) * 0.5 * (one_ - one_.Sized(s.to) / length);
    if (transform_ == "pytorch_half_pixel")
      return (one_ < one_.Sized(s.to)).Then(centre - 0.5, at * 0);
    if (transform_ == "asymmetric") return at * s.denominator / s.numerator;
    if (transform_ == "tf_half_pixel_for_nn") return centre;
    if (transform_ == "align_corners") return several.Then(at * last / (length - 1), at * 0);
    Require(transform_ == "tf_crop_and_resize", "there is no coordinate_transformation_mode '",
            transform_, "'");
    return several.Then(s.roi_start * last + at * (s.roi_end - s.roi_start) * last / (length - 1),
                        (s.roi_start + s.roi_end) * 0.5 * last);
  }

  // Before opset 11, ONNX specifies no rounding. This follows ONNX Runtime, which rounds up when it
  // downsamples and down otherwise.
  Real Nearest(const Real& at, const Scaling& s) const {
    if (old_) return (s.numerator < s.denominator).Then(at.Of(Op::kCeil), at.Of(Op::kFloor));
    const std::string rule = n_.String("nearest_mode", "round_prefer_floor");
    if (rule == "floor" || rule == "ceil") return at.Of(rule == "floor" ? Op::kFloor : Op::kCeil);
    Require(rule == "round_prefer_floor" || rule == "round_prefer_ceil",
            "there is no nearest_mode '", rule, "'");
    return rule == "round_prefer_floor" ? (at - 0.5).Of(Op::kCeil) : (at + 0.5).Of(Op::kFloor);
  }

  Value Along(Value x, const Scaling& s) const {
    const Real at = Source(s);
    const Real last = one_.Sized(s.from - 1);
    const auto spread = [&](const Real& vector) {
      return n_.Reshape(vector.value, AlongAxis(s.to, s.axis, x.rank()));
    };
    const auto take = [&](const Real& place) {
      return Take(n_, x, n_.Cast(place.Clamped(one_ * 0, last).value, kInt64), s.axis);
    };
    Value result = mode_ == "nearest" ? take(Nearest(at, s)) : Value();
    for (const Tap& tap : result ? std::vector<Tap>() : Taps(at, s)) {
      const Value part = take(tap.place);
      const Value weighted = n_.Mul(part, n_.Cast(spread(tap.weight), x.element()));
      result = result ? n_.Add(result, weighted) : weighted;
    }
    if (transform_ != "tf_crop_and_resize") return result;
    return n_.Select(spread(IsOutside(at, last)), n_.Scalar(x, n_.Real("extrapolation_value", 0)),
                     result);
  }

  std::vector<Tap> Taps(const Real& at, const Scaling& s) const {
    const double scale = n_.Flag("antialias") ? ScaleOf(s) : 1;
    if (std::isnan(scale))
      throw Unsupported("for antialiasing, the scale must be known at compile time");
    std::vector<Tap> taps =
        TapsAround(at, mode_ == "cubic", n_.Real("cubic_coeff_a", -0.75), std::min(scale, 1.0));
    if (scale >= 1 && !n_.Flag("exclude_outside")) return taps;
    Real total = one_ * 0;
    for (Tap& tap : taps) {
      if (n_.Flag("exclude_outside"))
        tap.weight = IsOutside(tap.place, one_.Sized(s.from - 1)).Then(one_ * 0, tap.weight);
      total = total + tap.weight;
    }
    for (Tap& tap : taps) tap.weight = tap.weight / total;
    return taps;
  }

  OnnxNode& n_;
  bool old_;
  std::string mode_;
  std::string transform_;
  Real one_;
};

Value Resize(OnnxNode& n) { return Resizer(n).Run(); }

// Folds `at` back and forth into [low, high].
Real Reflected(const Real& at, const Real& low, const Real& high) {
  const Real period = ((high - low) * 2).With(Op::kMax, at.Like(1));
  const Real phase = (at - low) - ((at - low) / period).Of(Op::kFloor) * period;
  return low + phase.With(Op::kMin, period - phase);
}

// Returns the taps along one axis. Each tap's position is inside the image, or is NaN if the tap
// reads zero padding.
std::vector<Tap> GridTaps(OnnxNode& n, const Real& given, const Expr& size) {
  const std::string mode = n.String("mode", "linear");
  const std::string padding = n.String("padding_mode", "zeros");
  Require(mode == "nearest" || mode.ends_with("linear") || mode.ends_with("cubic"),
          "there is no mode '", mode, "'");
  Require(padding == "zeros" || padding == "border" || padding == "reflection",
          "there is no padding_mode '", padding, "'");
  const Real last = given.Sized(size - 1);
  const double rim = n.Flag("align_corners") ? 0 : 0.5;
  const Real at = (given + 1) * 0.5 * (last + 2 * rim) - rim;
  std::vector<Tap> taps = mode == "nearest" ? std::vector<Tap>{{at.Of(Op::kRound), at.Like(1)}}
                                            : TapsAround(at, mode.ends_with("cubic"), -0.75);
  for (Tap& tap : taps) {
    if (padding == "reflection")
      tap.place = Reflected(tap.place, at.Like(-rim), last + rim).Of(Op::kRound);
    tap.place = padding == "zeros"
                    ? IsOutside(tap.place, last).Then(at.Like(std::nan("")), tap.place)
                    : tap.place.Clamped(at.Like(0), last);
  }
  return taps;
}

// Sums over the taps of the axes from `places.size()` on. A NaN position is cast to the index 0,
// and what it reads is replaced by zero.
Value Sample(OnnxNode& n, Value x, const std::vector<std::vector<Tap>>& taps, const Exprs& shape,
             Values places) {
  if (places.size() == taps.size()) {
    places.insert(places.begin(), x);
    return n.Make(Op::kGather, places, {x.element(), shape},
                  {{"index", Joined({Variables("i", 2), Variables("g", taps.size())})},
                   {"limits", Part(x.shape(), 2, x.rank())}});
  }
  Value sum;
  places.emplace_back();
  for (const Tap& tap : taps[places.size() - 1]) {
    places.back() = n.Cast(tap.place.value, kInt64);
    const Value part = n.Mul(Sample(n, x, taps, shape, places), tap.weight.value);
    const Value inside =
        n.Select(tap.place.With(Op::kEqual, tap.place).value, part, n.Scalar(x, 0));
    sum = sum ? n.Add(sum, inside) : inside;
  }
  return sum;
}

Value GridSample(OnnxNode& n) {
  const Value x = n.Cast(n.In(0), WorkingType(n.In(0)));
  const int64_t axes = x.rank() - 2;
  Require(axes >= 1 && n.In(1).rank() == x.rank(), "a grid of shape ", n.Show(n.In(1)),
          " does not fit an input of shape ", n.Show(x));
  if (axes > 3) throw Unsupported("more than three spatial axes are not supported");
  const Exprs spatial = Part(n.In(1).shape(), 1, axes + 1);
  const Value grid = n.Fit(n.Cast(n.In(1), x.element()), Joined({{x.shape()[0]}, spatial, {axes}}));
  std::vector<std::vector<Tap>> taps;
  for (int64_t d = 0; d < axes; ++d) {
    const Value given =
        n.Reshape(n.Slice(grid, axes + 1, axes - 1 - d, 1), Joined({{x.shape()[0], 1}, spatial}));
    taps.push_back(GridTaps(n, {&n, given}, x.shape()[d + 2]));
  }
  return BackTo(n, n.In(0).element(),
                Sample(n, x, taps, Joined({Part(x.shape(), 0, 2), spatial}), {}));
}

}  // namespace

std::vector<OpRow> SamplingOps() {
  return {{"GridSample", GridSample}, {"Resize", Resize, ".kkk"}, {"Upsample", Resize, ".k"}};
}

}  // namespace kiln::compiler
