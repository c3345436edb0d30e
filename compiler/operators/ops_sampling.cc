// Operators that sample an image between its elements: Resize and GridSample.

#include <algorithm>
#include <cmath>

#include "compiler/operators/formula.h"
#include "compiler/operators/indexing.h"
#include "compiler/operators/op_table.h"

namespace kiln::compiler {
namespace {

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

Real WeightAt(const Real& distance, bool cubic, double coefficient) {
  return cubic ? CubicWeight(distance, coefficient) : TriangleWeight(distance);
}

// Returns the input positions and weights that interpolate at `at`.
std::vector<Tap> TapsAround(const Real& at, bool cubic, double coefficient) {
  const int radius = cubic ? 2 : 1;
  std::vector<Tap> taps;
  for (int k = 1 - radius; k <= radius; ++k) {
    const Real place = at.Of(Op::kFloor) + k;
    taps.push_back({place, WeightAt((place - at).Of(Op::kAbs), cubic, coefficient)});
  }
  return taps;
}

Value BackTo(OnnxNode& n, ElementType type, Value x) {
  return n.Cast(IsFloat(type) ? x : n.Map(Op::kRound, {x}), type);
}

// One axis of a Resize. Coordinates are computed in float32, in the same steps as ONNX Runtime
// takes, because the rounding decides which element is the nearest.
struct Scaling {
  int64_t axis;
  Expr from;
  Expr to;
  Real scale;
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
        one_{&n, n.Constant(Tensor::Scalar(ElementType::kFloat32, {.real = 1}))} {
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
    return {&n_, n_.Cast(n_.Reshape(n_.Slice(vector, 0, k, 1), {}), ElementType::kFloat32)};
  }
  bool Given(size_t input) const {
    return n_.HasInput(input) && n_.In(input).type().elements() != 0;
  }

  // Returns the scale of an axis, or NaN if it is not known at compile time.
  double ScaleOf(const Scaling& s) const {
    const Tensor* known = n_.knowledge().values.Find(s.scale.value);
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
      Scaling& s = all.emplace_back(axis, x.shape()[axis], 0, one_, cropped ? Entry(roi, k) : one_,
                                    cropped ? Entry(roi, count + k) : one_);
      if (Given(3)) {
        s.to = sizes[k];
        if (s.to == s.from) continue;
        s.scale = one_.Sized(s.to) / one_.Sized(s.from);
      } else {
        s.scale = Entry(n_.Fit(GivenScales(), {count}), k);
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
    const double eighths = scale * 8;
    if (eighths == std::floor(eighths) && eighths <= kMaxElements)
      return FloorDiv(s.from * static_cast<int64_t>(eighths), 8);
    return n_.SizeIn((one_.Sized(s.from) * s.scale).As(kInt64).value, false);
  }

  void KeepAspectRatio(std::vector<Scaling>& all) const {
    const std::string policy = n_.String("keep_aspect_ratio_policy", "stretch");
    if (policy == "stretch") return;
    Require(policy == "not_larger" || policy == "not_smaller", "there is no policy '", policy, "'");
    Real scale = all[0].scale;
    for (const Scaling& s : all)
      scale = scale.With(policy == "not_larger" ? Op::kMin : Op::kMax, s.scale);
    for (Scaling& s : all) {
      s.scale = scale;
      s.to = n_.SizeIn(n_.Cast((scale * one_.Sized(s.from) + 0.5).value, kInt64), false);
    }
  }

  // Returns the input coordinate of each element of the result, along one axis.
  Real Source(const Scaling& s) const {
    const Real at = CountAlong(n_, s.to, 0, 1, ElementType::kFloat32);
    const Real last = one_.Sized(s.from - 1);
    const Real length = one_.Sized(s.to);
    const Real several = one_ < length;
    const Real centre = (at + 0.5) / s.scale;
    if (transform_ == "half_pixel") return centre - 0.5;
    if (transform_ == "half_pixel_symmetric")
      return one_.Sized(s.from) * 0.5 * (one_ - length / (s.scale * one_.Sized(s.from))) + centre -
             0.5;
    if (transform_ == "pytorch_half_pixel") return several.Then(centre - 0.5, at * 0);
    if (transform_ == "asymmetric") return at / s.scale;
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
    if (old_) return (s.scale < 1).Then(at.Of(Op::kCeil), at.Of(Op::kFloor));
    const std::string rule = n_.String("nearest_mode", "round_prefer_floor");
    if (rule == "floor" || rule == "ceil") return at.Of(rule == "floor" ? Op::kFloor : Op::kCeil);
    Require(rule == "round_prefer_floor" || rule == "round_prefer_ceil",
            "there is no nearest_mode '", rule, "'");
    return rule == "round_prefer_floor" ? (at - 0.5).Of(Op::kCeil) : (at + 0.5).Of(Op::kFloor);
  }

  // Returns how often a nearest resize repeats each element, or 0 if it does anything else.
  int64_t RepeatsOf(const Scaling& s) const {
    const std::string rule = old_ ? "floor" : n_.String("nearest_mode", "round_prefer_floor");
    const bool repeats = transform_ == "asymmetric" ? rule == "floor"
                                                    : transform_.ends_with("half_pixel") &&
                                                          rule.starts_with("round_prefer_");
    const Expr factor = FloorDiv(s.to, s.from);
    if (mode_ != "nearest" || !repeats || !factor.is_constant() || s.to != s.from * factor)
      return 0;
    return Given(3) || ScaleOf(s) == static_cast<double>(factor.value()) ? factor.value() : 0;
  }

  Value Along(Value x, const Scaling& s) const {
    if (const int64_t repeats = n_.Has("keep_aspect_ratio_policy") &&
                                        n_.String("keep_aspect_ratio_policy", "") != "stretch"
                                    ? 0
                                    : RepeatsOf(s);
        repeats > 0) {
      const Exprs index = Variables("i", x.rank());
      return n_.Remap(x, Resized(x.shape(), s.axis, s.to),
                      Resized(index, s.axis, FloorDiv(index[s.axis], repeats)));
    }
    const Real at = Source(s);
    const Real last = one_.Sized(s.from - 1);
    const auto spread = [&](const Real& vector) {
      return n_.Reshape(vector.value, AlongAxis(s.to, s.axis, x.rank()));
    };
    Value result;
    if (mode_ == "nearest") {
      result = Sampled(x, s, Nearest(at, s));
    } else if (n_.Flag("antialias") && !(ScaleOf(s) >= 1)) {
      result = Antialiased(x, s, at);
    } else {
      for (const Tap& tap : Taps(at, s)) {
        const Value part = Sampled(x, s, tap.place);
        const Value weighted = n_.Mul(part, n_.Cast(spread(tap.weight), x.element()));
        result = result ? n_.Add(result, weighted) : weighted;
      }
    }
    if (transform_ != "tf_crop_and_resize") return result;
    return n_.Select(spread(IsOutside(at, last)), n_.Scalar(x, n_.Real("extrapolation_value", 0)),
                     result);
  }

  // The positions go through memory, so that they are computed once for all the rows.
  Value Sampled(Value x, const Scaling& s, const Real& place) const {
    const Real inside = place.Clamped(one_ * 0, one_.Sized(s.from - 1)).As(kInt64);
    return Unchecked(Take(n_, x, n_.InRowMajor(inside.value), s.axis));
  }

  Real Excluding(const Real& weight, const Real& place, const Scaling& s) const {
    return n_.Flag("exclude_outside")
               ? IsOutside(place, one_.Sized(s.from - 1)).Then(one_ * 0, weight)
               : weight;
  }

  std::vector<Tap> Taps(const Real& at, const Scaling& s) const {
    std::vector<Tap> taps = TapsAround(at, mode_ == "cubic", n_.Real("cubic_coeff_a", -0.75));
    if (!n_.Flag("exclude_outside")) return taps;
    Real total = one_ * 0;
    for (Tap& tap : taps) total = total + (tap.weight = Excluding(tap.weight, tap.place, s));
    for (Tap& tap : taps) tap.weight = tap.weight / total;
    return taps;
  }

  // Shrinking widens the filter by the same factor. Its taps lie along an extra axis.
  Value Antialiased(Value x, const Scaling& s, const Real& at) const {
    const bool cubic = mode_ == "cubic";
    const Real sharpness = s.scale.With(Op::kMin, one_);
    const Expr radius =
        n_.SizeIn((one_.Like(cubic ? 2 : 1) / sharpness).Of(Op::kCeil).As(kInt64).value, false);
    const Real centre = at.Shaped({s.to, 1});
    const Real place = centre.Of(Op::kFloor) +
                       CountAlong(n_, radius * 2, 1, 2, ElementType::kFloat32) -
                       one_.Sized(radius - 1);
    const Real weight = Excluding(
        WeightAt((place - centre).Of(Op::kAbs) * sharpness, cubic, n_.Real("cubic_coeff_a", -0.75)),
        place, s);
    const Real share = (weight / weight.Reduced(Op::kAdd, {1}))
                           .As(x.element())
                           .Shaped(Joined({{s.to, radius * 2}, Exprs(x.rank() - s.axis - 1, 1)}));
    const Value sum = n_.Reduce(Op::kAdd, n_.Mul(Sampled(x, s, place), share.value), {s.axis + 1});
    return n_.Reshape(sum, Resized(x.shape(), s.axis, s.to));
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
                   {"limits", Part(x.shape(), 2, x.rank())},
                   {"clamps", Expr(1)}});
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
  return {{"GridSample", GridSample},
          {"com.microsoft.GridSample", GridSample},
          {"Resize", Resize, ".kkk"},
          {"Upsample", Resize, ".k"}};
}

}  // namespace kiln::compiler
