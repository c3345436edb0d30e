// The tiles of a packed product whose rows are floats. For a few rows the weights are decoded in
// registers. For more, a part of the panel is decoded into scratch memory, and the tiles share it.

#include <algorithm>
#include <cmath>

#include "compiler/codegen/generators/panel_coder.h"

namespace kiln::compiler {
namespace {

class FloatProduct {
 public:
  FloatProduct(Coder& c, const Panel& panel)
      : c_(c), panel_(panel), rows_(c.target().vector_registers >= 32 ? 8 : 6) {}

  void Run() {
    const Code& first = panel_.first_row();
    const Code& end = panel_.end_row();
    if (panel_.bits() == 0) {
      return panel_.ForEachTile(first, end, rows_, kVectors, [&](const ProductTile& tile) {
        Multiply(tile, c_.Size(0), c_.Size(panel_.depth()),
                 [&](const Code& step, int64_t v) { return panel_.Floats(step, Column(tile, v)); });
      });
    }
    c_.If(
        end - first > kMostRowsInRegisters, [&] { MultiplyDecoded(); },
        [&] {
          panel_.ForEachTile(first, end, kMostRowsInRegisters, kVectors,
                             [&](const ProductTile& tile) { DecodeAndMultiply(tile); });
        });
  }

 private:
  using enum ElementType;
  using Weights = std::function<Code(const Code& step, int64_t vector)>;

  static constexpr int64_t kVectors = 2;
  static constexpr int64_t kMostRowsInRegisters = 2;
  static constexpr int64_t kDecodedDepth = 256;  // That many rows of a panel fit the first cache.

  Code Column(const ProductTile& tile, int64_t vector) const {
    return tile.column + vector * c_.lanes();
  }

  void AddProducts(const ProductTile& tile, const Code& step, const Codes& weights,
                   Codes& sums) const {
    for (int64_t row = 0; row < tile.rows; ++row) {
      const Code x =
          c_.Splat(c_.LoadOne(kFloat32, c_.Buffer(0) + (tile.row * panel_.depth() + step) * 4 +
                                            4 * row * panel_.depth()));
      for (int64_t v = 0; v < tile.vectors; ++v) {
        Code& sum = sums[row * tile.vectors + v];
        sum = c_.MultiplyAdd(x, weights[v], sum);
      }
    }
  }

  // Sums the steps from `begin` to `end`. Unless they are the first, they add to the result.
  void Multiply(const ProductTile& tile, const Code& begin, const Code& end,
                const Weights& weights) const {
    const int64_t count = tile.rows * tile.vectors;
    const std::vector<Variable> initial = c_.NewVariables(count, c_.Floats(0));
    c_.If(begin > 0, [&] {
      for (int64_t i = 0; i < count; ++i)
        initial[i].Set(panel_.LoadResult(tile, i / tile.vectors, i % tile.vectors));
    });
    Codes sums;
    for (const Variable& sum : initial) sums.push_back(sum.Get());
    const int64_t unrolled = panel_.depth() % 2 == 0 ? 2 : 1;
    c_.Accumulate(begin, end, unrolled, sums, [&](const Code& first, Codes& so_far) {
      for (int64_t step = 0; step < unrolled; ++step) {
        Codes loaded;
        for (int64_t v = 0; v < tile.vectors; ++v) loaded.push_back(weights(first + step, v));
        AddProducts(tile, first + step, loaded, so_far);
      }
    });
    Store(tile, sums);
  }

  void Store(const ProductTile& tile, const Codes& sums) const {
    for (int64_t i = 0; i < std::ssize(sums); ++i)
      panel_.StoreResult(tile, i / tile.vectors, i % tile.vectors, sums[i]);
  }

  // Returns a code minus its zero point, for step `step` of a run. The field stays where it is in
  // its half of the word, and becomes the mantissa of a float in which its lowest bit counts 1.
  Code Centred(const Code& run, int64_t step, const Code& column) const {
    constexpr int kHalfWord = 16;
    constexpr int kMantissaBits = 23;
    const int64_t bit = step * panel_.bits();
    const Code half = panel_.Words(run * (panel_.run() * panel_.bits() / 32) + bit / 32, column) >>
                      bit % 32 / kHalfWord * kHalfWord;
    const Code offset = c_.Floats(std::ldexp(1, kMantissaBits - static_cast<int>(bit % kHalfWord)));
    const int64_t mask = ((int64_t{1} << panel_.bits()) - 1) << bit % kHalfWord;
    const Code code = c_.AsFloats((half & mask) | c_.AsIntegers(offset));
    const Code zero_points = panel_.ZeroPoints(run, column);
    return panel_.has_zero_points() && IsFloat(panel_.zero_point_type())
               ? code - offset - zero_points
               : code - (offset + c_.Cast(kInt32, kFloat32, zero_points));
  }

  // Returns the weights of step `step` of a run, before they are scaled.
  Code Unscaled(const Code& run, int64_t step, const Code& column) const {
    if (panel_.table() == nullptr) return Centred(run, step, column);
    constexpr int64_t kInWord = 8;
    const Code words = panel_.Words(run * (panel_.run() / kInWord) + step / kInWord, column);
    std::vector<float> values;
    for (const Element value : panel_.table()->data)
      values.push_back(static_cast<float>(value.real));
    return c_.Of(c_.math().LookUpInSixteen(values, (words >> ((step % kInWord ^ 1) * 4)).value()));
  }

  void DecodeAndMultiply(const ProductTile& tile) const {
    const int64_t count = tile.rows * tile.vectors;
    Codes sums(count, c_.Floats(0));
    const Code runs = c_.Size(panel_.depth() / panel_.run());
    c_.Accumulate(c_.Size(0), runs, 1, sums, [&](const Code& run, Codes& so_far) {
      panel_.PrefetchRun(run + kRunsAhead);
      Codes in_run(count, c_.Floats(0));
      for (int64_t step = 0; step < panel_.run(); ++step) {
        Codes weights;
        for (int64_t v = 0; v < tile.vectors; ++v)
          weights.push_back(Unscaled(run, step, Column(tile, v)));
        AddProducts(tile, run * panel_.run() + step, weights, in_run);
      }
      for (int64_t i = 0; i < count; ++i) {
        const Code scales = panel_.Scales(run, Column(tile, i % tile.vectors));
        so_far[i] = c_.MultiplyAdd(in_run[i], scales, so_far[i]);
      }
    });
    Store(tile, sums);
  }

  // Stores a vector of columns. LLVM loads the codes again after every store, so several steps are
  // decoded together, but no more than the registers hold.
  void DecodeRun(const Code& run, const Code& column, const Code& destination) const {
    constexpr int64_t kTogether = 8;
    const Code scales = panel_.Scales(run, column);
    for (int64_t first = 0; first < panel_.run(); first += kTogether) {
      Codes weights;
      for (int64_t step = first; step < std::min(first + kTogether, panel_.run()); ++step)
        weights.push_back(Unscaled(run, step, column) * scales);
      for (int64_t i = 0; i < std::ssize(weights); ++i)
        c_.Store(destination + 4 * (first + i) * kPanelColumns, weights[i]);
    }
  }

  void MultiplyDecoded() const {
    const Code decoded = c_.Scratch(4 * kDecodedDepth * kPanelColumns);
    c_.For(panel_.depth(), kDecodedDepth, [&](const Code& begin) {
      const Code end = (begin + kDecodedDepth).Min(panel_.depth());
      const auto place = [&](const Code& step, const Code& column) {
        return decoded + ((step - begin) * kPanelColumns + column) * 4;
      };
      c_.For(begin, end, panel_.run(), [&](const Code& first) {
        const Code run = first / panel_.run();
        panel_.PrefetchRun(run + panel_.depth() / panel_.run());
        c_.For(kPanelColumns, c_.lanes(),
               [&](const Code& column) { DecodeRun(run, column, place(first, column)); });
      });
      panel_.ForEachTile(panel_.first_row(), panel_.end_row(), rows_, kVectors,
                         [&](const ProductTile& tile) {
                           Multiply(tile, begin, end, [&](const Code& step, int64_t v) {
                             return c_.Load(kFloat32, place(step, Column(tile, v)));
                           });
                         });
    });
  }

  Coder& c_;
  const Panel& panel_;
  int64_t rows_;
};

}  // namespace

void MultiplyFloats(Coder& c, const Panel& panel) { FloatProduct(c, panel).Run(); }

}  // namespace kiln::compiler
