// The tiles of a packed product whose rows are quantised. Each run is summed exactly in int32, and
// is then scaled and added to a float32.

#include <algorithm>

#include "compiler/codegen/generators/panel_coder.h"

namespace kiln::compiler {
namespace {

class ByteTile {
 public:
  ByteTile(const Coder& c, const Panel& panel, const ProductTile& tile)
      : c_(c),
        panel_(panel),
        tile_(tile),
        layout_(panel.depth(), panel.run()),
        rows_(c.Buffer(0) + tile.row * layout_.size),
        in_shorts_(c.math().CanSumInShorts() && panel.bits() < 8),
        centred_(c.target().has_signed_dot && panel.bits() == 8) {}

  // With few registers the float32 sums are kept in `spare`, since they change only once in a run.
  void Run(const Code& spare) const {
    const int64_t count = tile_.rows * tile_.vectors;
    const bool in_registers = 2 * count + 2 * tile_.vectors + 4 <= c_.target().vector_registers;
    const std::vector<Variable> sums = c_.NewVariables(in_registers ? count : 0, c_.Floats(0));
    const auto get = [&](int64_t i) {
      return in_registers ? sums[i].Get() : c_.Load(kFloat32, spare + 4 * i * c_.lanes());
    };
    const auto set = [&](int64_t i, const Code& value) {
      in_registers ? sums[i].Set(value) : c_.Store(spare + 4 * i * c_.lanes(), value);
    };
    for (int64_t i = 0; i < count; ++i) set(i, c_.Floats(0));
    c_.For(panel_.depth() / panel_.run(), 1, [&](const Code& run) {
      panel_.PrefetchRun(run + kRunsAhead);
      Codes products = in_shorts_ ? Codes(count, c_.Integers(0)) : Corrections(run);
      AddProducts(run, products);
      const Codes corrections = in_shorts_ ? Corrections(run) : Codes();
      Codes scales;
      for (int64_t v = 0; v < tile_.vectors; ++v) scales.push_back(panel_.Scales(run, Column(v)));
      for (int64_t i = 0; i < count; ++i) {
        if (in_shorts_)
          products[i] = c_.Of(c_.math().AddPairsOfShorts(products[i].value())) + corrections[i];
        const Code scale = scales[i % tile_.vectors] *
                           c_.LoadOne(kFloat32, Row(i / tile_.vectors) + layout_.scales + run * 4);
        set(i, c_.MultiplyAdd(c_.Cast(kInt32, kFloat32, products[i]), scale, get(i)));
      }
    });
    for (int64_t i = 0; i < count; ++i)
      panel_.StoreResult(tile_, i / tile_.vectors, i % tile_.vectors, get(i));
  }

 private:
  using enum ElementType;

  Code Row(int64_t row) const { return rows_ + row * layout_.size; }
  Code Column(int64_t vector) const { return tile_.column + vector * c_.lanes(); }

  // Returns what the zero points take from each sum of a run: their product with the sum of its
  // activations. Without zero points, quantize_rows has done that multiplication.
  Codes Corrections(const Code& run) const {
    constexpr int64_t kMiddle = 128;
    Codes corrections;
    for (int64_t row = 0; row < tile_.rows; ++row) {
      const Code sum = c_.Splat(c_.LoadOne(kInt32, Row(row) + layout_.sums + run * 4));
      for (int64_t v = 0; v < tile_.vectors; ++v) {
        corrections.push_back(panel_.has_zero_points() ? sum * (panel_.ZeroPoints(run, Column(v)) -
                                                                (centred_ ? kMiddle : 0))
                                                       : (centred_ ? c_.Integers(0) : sum));
      }
    }
    return corrections;
  }

  // Without an instruction that accumulates, LLVM would regroup the additions of an unrolled run
  // and run out of registers. So the words of a large tile stay a loop there.
  void AddProducts(const Code& run, Codes& sums) const {
    constexpr size_t kMostInSmallTile = 4;
    const Target& target = c_.target();
    const int64_t words = panel_.run() * panel_.bits() / 32;
    if (target.has_byte_dot || target.has_signed_dot ||
        (in_shorts_ && sums.size() <= kMostInSmallTile)) {
      for (int64_t word = 0; word < words; ++word) AddWord(run * words + word, sums);
      return;
    }
    c_.Accumulate(c_.Size(0), c_.Size(words), 1, sums,
                  [&](const Code& word, Codes& so_far) { AddWord(run * words + word, so_far); });
  }

  void AddWord(const Code& word, Codes& sums) const {
    constexpr int64_t kEachByte = 0x01010101;
    const int64_t bits = panel_.bits();
    MathEmitter& math = c_.math();
    for (int64_t field = 0; field < 8 / bits; ++field) {
      Codes weights;
      for (int64_t v = 0; v < tile_.vectors; ++v) {
        Code codes = panel_.Words(word, Column(v));
        if (bits < 8) codes = codes >> field * bits & kEachByte * ((1 << bits) - 1);
        weights.push_back(centred_ ? codes ^ kEachByte * 0x80 : codes);
      }
      for (int64_t row = 0; row < tile_.rows; ++row) {
        llvm::Value* activations =
            c_.Splat(c_.LoadOne(kInt32, Row(row) + word * (32 / bits) + 4 * field)).value();
        for (int64_t v = 0; v < tile_.vectors; ++v) {
          Code& sum = sums[row * tile_.vectors + v];
          llvm::Value* codes = weights[v].value();
          if (in_shorts_) {
            sum = c_.Of(math.DotInShorts(codes, activations, sum.value()));
          } else if (c_.target().has_signed_dot) {
            sum = c_.Of(math.DotOfSignedBytes(codes, activations, sum.value()));
          } else {
            sum = c_.Of(math.Dot(codes, activations, kInt32, sum.value()));
          }
        }
      }
    }
  }

  const Coder& c_;
  const Panel& panel_;
  const ProductTile& tile_;
  QuantizedRow layout_;
  Code rows_;
  // Codes of four bits or fewer are so small that a run's products fit in pairs of int16s.
  bool in_shorts_;
  // Whether the codes lose 128, for an instruction that takes only signed bytes.
  bool centred_;
};

}  // namespace

void MultiplyBytes(Coder& c, const Panel& panel) {
  constexpr int64_t kVectors = 2;
  const int64_t rows = c.target().vector_registers >= 32 ? 6 : 4;
  const Code spare = c.Scratch(4 * rows * kVectors * c.lanes());
  panel.ForEachTile(panel.first_row(), panel.end_row(), rows, kVectors,
                    [&](const ProductTile& tile) { ByteTile(c, panel, tile).Run(spare); });
}

}  // namespace kiln::compiler
