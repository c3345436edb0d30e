// Quantises activations to int8, with a scale for each run of them.

#include <llvm/Analysis/VectorUtils.h>

#include "compiler/codegen/generators/generators.h"
#include "compiler/ir/packed_product.h"

namespace kiln::compiler {
namespace {

// Adding this to a float rounds it to an integer, and leaves that in the low bits.
constexpr double kRounder = 0x1.8p23;
constexpr int64_t kBitsOfRounder = 0x4B400000;

// A word of weights has 8 / bits fields in each byte. The product takes the first field of every
// byte together, then the second, and so on. This returns the activations in that order.
std::vector<int> OrderOfFields(int run, int bits) {
  const int in_byte = 8 / bits;
  const int in_word = 4 * in_byte;
  std::vector<int> order(run);
  for (int i = 0; i < run; ++i)
    order[i] = i / in_word * in_word + i % 4 * in_byte + i % in_word / 4;
  return order;
}

// Quantises `count` runs from `first` on, at most one for each lane, so that their greatest
// magnitudes and their sums can be found together.
void QuantizeRuns(Coder& c, const Node& node, const Code& row, const Code& result,
                  const Code& first, int64_t count) {
  constexpr double kGreatestCode = 127;
  constexpr int64_t kMagnitudeBits = 0x7FFFFFFF;
  const int64_t run = node.expr("run").value();
  const QuantizedRow layout(node.operands[0].shape()[1].value(), run);
  const auto vectors_of = [&](int64_t i) {
    Codes vectors;
    for (int64_t k = 0; i < count && k < run; k += c.lanes())
      vectors.push_back(c.Load(ElementType::kFloat32, row + first * (4 * run) + 4 * (i * run + k)));
    return vectors;
  };

  // Magnitudes are compared as integers, so that a NaN is the greatest and reaches the scale.
  const auto magnitudes = [&](int64_t i) {
    Code greatest = c.AsIntegers(c.Floats(kLeastMagnitude));
    for (const Code& x : vectors_of(i)) greatest = greatest.Max(c.AsIntegers(x) & kMagnitudeBits);
    return greatest;
  };
  const Code greatest = c.AsFloats(c.LanesAcross(magnitudes, GreaterOf));
  c.Store(result + layout.scales + first * 4, greatest / kGreatestCode);
  const Code factors = c.Scratch(4 * c.lanes());
  c.Store(factors, c.Floats(kGreatestCode) / greatest);

  llvm::IRBuilder<>& b = c.builder();
  const std::vector<int> order =
      OrderOfFields(static_cast<int>(run), static_cast<int>(node.expr("bits").value()));
  const auto store_codes = [&](int64_t i) {
    Code sum = c.Integers(0);
    std::vector<llvm::Value*> codes;
    for (const Code& x : vectors_of(i)) {
      const Code rounded =
          c.AsIntegers(x * c.LoadOne(ElementType::kFloat32, factors + 4 * i) + kRounder);
      sum = sum + rounded;
      codes.push_back(rounded.value());
    }
    if (codes.empty()) return sum;
    llvm::Value* all = codes.size() == 1 ? codes[0] : llvm::concatenateVectors(b, codes);
    llvm::Value* bytes = b.CreateTrunc(all, all->getType()->getWithNewType(b.getInt8Ty()));
    c.Store(result + first * run + i * run, c.Of(b.CreateShuffleVector(bytes, order)));
    return sum;
  };
  const Code sums = c.LanesAcross(store_codes, SumOf);
  c.Store(result + layout.sums + first * 4,
          (sums - run * kBitsOfRounder) * -node.expr("zero_point").value());
}

}  // namespace

void GenerateQuantizeRows(Coder& c, const Node& node) {
  const Exprs& shape = node.operands[0].shape();
  const int64_t depth = shape[1].value();
  const int64_t in_task = node.expr("rows_in_task").value();
  c.ForEachTask([&](const Code& task) {
    c.For(task * in_task, c.Size(shape[0]).Min((task + 1) * in_task), 1, [&](const Code& row) {
      c.ForPieces(depth / node.expr("run").value(), c.lanes(),
                  [&](const Code& first, int64_t count) {
                    QuantizeRuns(c, node, c.Buffer(0) + row * (4 * depth),
                                 c.Buffer(1) + row * node.type().shape[1].value(), first, count);
                  });
    });
  });
}

}  // namespace kiln::compiler
