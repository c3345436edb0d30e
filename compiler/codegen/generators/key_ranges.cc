// Finds the keys that a score function masks, from the scores that it gives to products of zero.

#include "compiler/codegen/generators/attention_coder.h"
#include "compiler/codegen/generators/generators.h"

namespace kiln::compiler {
namespace {

// If a query's keys are all masked alike, none is far below the greatest, and so all are kept. So
// is a key whose score is NaN.
KeyRange UnmaskedKeys(const Coder& c, const ScoreFunction& function, const Code& keys) {
  const auto scores = [&](const Code& key) {
    return function.Apply(c.Floats(0), function.InputsAt(key));
  };
  const Variable greatest = c.NewVariable(c.Floats(-std::numeric_limits<double>::infinity()));
  c.For(c.Size(0), keys, c.lanes(), [&](const Code& key) {
    const Code so_far = greatest.Get();
    greatest.Set(c.LanesBelow(keys - key).Then(so_far.Max(scores(key)), so_far));
  });
  const Code least = c.AcrossLanes(greatest.Get(), GreaterOf) - kMaskedDistance;

  llvm::IRBuilder<>& b = c.builder();
  const Variable first = c.NewVariable(keys);
  const Variable end = c.NewVariable(c.Size(0));
  c.For(c.Size(0), keys, c.lanes(), [&](const Code& key) {
    const Code is_masked = scores(key) < least;
    const Code is_kept = c.LanesBelow(keys - key) & is_masked.Not();
    const Code bits = c.Of(
        b.CreateZExt(b.CreateBitCast(is_kept.value(), b.getIntNTy(c.lanes())), b.getInt64Ty()));
    const auto zeros = [&](llvm::Intrinsic::ID count) {
      return c.Of(b.CreateBinaryIntrinsic(count, bits.value(), b.getFalse()));
    };
    c.If(bits > 0, [&] {
      first.Set(first.Get().Min(key + zeros(llvm::Intrinsic::cttz)));
      end.Set(key + 64 - zeros(llvm::Intrinsic::ctlz));
    });
  });
  return {first.Get(), end.Get()};
}

}  // namespace

void GenerateKeyRanges(Coder& c, const Node& node) {
  const AttentionSizes sizes(node);
  const Code queries = c.Size(sizes.queries);
  const Code tasks_in_head = c.Size(CeilDiv(sizes.queries, kQueriesInTask)).Max(1);
  c.ForEachTask([&](const Code& task) {
    const Code number = task / tasks_in_head;
    const Head head(c, node, number);
    const Code start = task % tasks_in_head * kQueriesInTask;
    c.For(start, queries.Min(start + kQueriesInTask), 1, [&](const Code& query) {
      const ScoreFunction function(c, node, head, ScoreFunction::Lanes::kKeys, query);
      const KeyRange range = UnmaskedKeys(c, function, c.Size(sizes.keys));
      const Code pair = c.Buffer(node.operands.size()) + (number * queries + query) * 16;
      c.Store(pair, range.first);
      c.Store(pair + 8, range.end);
    });
  });
}

}  // namespace kiln::compiler
