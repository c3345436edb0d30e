// Attention for a few queries, whose speed is that of reading the keys and the values.
//
// A task takes a run of keys for all heads, so that it reads a cache with the tokens outermost in
// order. Heads that share their keys are computed together, and read them once.

#include <algorithm>

#include "compiler/codegen/generators/attention_coder.h"
#include "compiler/codegen/generators/generators.h"

namespace kiln::compiler {
namespace {

class PartsGenerator {
 public:
  PartsGenerator(Coder& c, const Node& node)
      : c_(c),
        node_(node),
        sizes_(node),
        layout_(sizes_.value_size),
        together_(HeadsTogether()),
        products_(c.Scratch(together_ * kKeysInBlock * 4 * c.lanes())),
        weights_(c.Scratch(together_ * kKeysInBlock * 4)) {}

  void Run() {
    const Code heads = c_.Size(sizes_.heads);
    const Code queries = c_.Size(sizes_.queries);
    const Code length = c_.Size(KeysInPart(sizes_.keys));
    const Code parts = c_.Size(CeilDiv(sizes_.keys, KeysInPart(sizes_.keys))).Max(1);
    c_.ForEachTask([&](const Code& task) {
      const Code results = c_.Buffer(node_.operands.size()) + task * heads * queries * PartBytes();
      c_.For(c_.Size(0), heads * queries, 1,
             [&](const Code& part) { Clear(results + part * PartBytes()); });
      const Code first_head = task / parts * heads;
      const Code start = task % parts * length;
      const Code end = c_.Size(sizes_.keys).Min(start + length);
      c_.For(start, end, kKeysInBlock, [&](const Code& block) {
        c_.For(c_.Size(0), heads, together_, [&](const Code& head) {
          Step step{.block = block, .head = head};
          for (int64_t i = 0; i < together_; ++i)
            step.heads.emplace_back(c_, node_, first_head + head + i);
          step.keys_ahead = Ahead(step, "keys", sizes_.key_size);
          step.values_ahead = Ahead(step, "values", sizes_.value_size);
          c_.For(c_.Size(0), queries, 1, [&](const Code& query) {
            step.query = query;
            const KeyRange range = step.heads[0].RangeOf(query);
            step.keys = {range.first.Max(block), range.end.Min(block + kKeysInBlock)};
            for (int64_t i = 0; i < together_; ++i)
              step.parts.push_back(results + ((head + i) * queries + query) * PartBytes());
            c_.If(step.keys.first < step.keys.end, [&] { Attend(step); });
          });
        });
      });
    });
  }

 private:
  static constexpr int64_t kKeysInBlock = 32;
  static constexpr ElementType kFloat = ElementType::kFloat32;

  // The rows that a step prefetches, one for each key of its block.
  struct Lookahead {
    Code start;
    Code stride;
  };

  // One query of the heads that are computed together, and one block of keys.
  struct Step {
    Code block;
    Code head;  // The first one, within its batch.
    std::vector<Head> heads;
    Lookahead keys_ahead;
    Lookahead values_ahead;
    Code query;
    KeyRange keys;  // Those of the block that the query may attend to.
    Codes parts;    // The partial result of each head.
  };

  // The accumulators of all these heads must fit in registers, and their code must stay short.
  int64_t HeadsTogether() const {
    constexpr int64_t kMostElements = 1024;
    const int64_t group = node_.expr("group").value();
    int64_t count =
        std::clamp<int64_t>(kMostElements / sizes_.key_size, 1, c_.target().vector_registers / 4);
    while (group % count != 0) --count;
    return count;
  }

  int64_t PartBytes() const { return 4 * layout_.size; }
  Code WeightsOf(int64_t head) const { return weights_ + 4 * head * kKeysInBlock; }

  void Clear(const Code& part) const {
    c_.For(layout_.greatest, c_.lanes(),
           [&](const Code& i) { c_.Store(part + i * 4, c_.Floats(0)); });
    c_.Store(part + 4 * layout_.greatest, c_.Floats(kLowestScore));
  }

  // A step prefetches its own heads' rows of the next block. But if the rows of all heads lie side
  // by side, the steps prefetch the next block in the order of its addresses, each a share of it.
  // That lets the CPU's own prefetcher run ahead, which doubles the speed.
  Lookahead Ahead(const Step& step, const std::string& role, int64_t size) const {
    const HeadOperand own = step.heads[0].Operand(role);
    const int64_t row_bytes = size * BytesOf(own.type);
    const int64_t group = node_.expr("group").value();
    const Code heads = c_.Size(sizes_.heads).Max(1);
    const Code in_order =
        (own.key_stride > row_bytes) & (own.key_stride < heads / group * row_bytes + 1);
    const Code share = own.key_stride * together_ / heads;
    const Code moved = step.head / together_ * kKeysInBlock * share - step.head / group * row_bytes;
    return {own.ForKey(step.block + kKeysInBlock) + in_order.Then(moved, c_.Size(0)),
            in_order.Then(share, own.key_stride)};
  }

  // Prefetches the lines of a row that start from byte `begin` up to byte `end`.
  void Prefetch(const Code& row, int64_t begin, int64_t end) const {
    for (int64_t line = (begin + kLineBytes - 1) / kLineBytes * kLineBytes; line < end;
         line += kLineBytes)
      c_.Prefetch(row + line);
  }

  Code ProductOf(int64_t head, const Code& key) const {
    return products_ + (key + head * kKeysInBlock) * (4 * c_.lanes());
  }

  // Leaves in `products_` a vector for each head and key, whose lanes add up to their product. The
  // keys are a loop, since LLVM would gather the prefetches of unrolled ones into one burst.
  void Multiply(const Step& step) const {
    const auto piece = [&](const HeadOperand& operand, const Code& row, int64_t start) {
      return c_.Load(operand.type, row + start * BytesOf(operand.type),
                     c_.Size(sizes_.key_size - start));
    };
    std::vector<Codes> queries;
    for (const Head& head : step.heads) {
      const HeadOperand operand = head.Operand("queries");
      Codes& query = queries.emplace_back();
      for (int64_t d = 0; d < sizes_.key_size; d += c_.lanes())
        query.push_back(piece(operand, operand.ForQuery(step.query), d));
    }
    const HeadOperand keys = step.heads[0].Operand("keys");
    c_.For(step.keys.first, step.keys.end, 1, [&](const Code& key) {
      Prefetch(step.keys_ahead.start + (key - step.block) * step.keys_ahead.stride, 0,
               sizes_.key_size * BytesOf(keys.type));
      Codes sums(together_);
      for (int64_t d = 0; d < sizes_.key_size; d += c_.lanes()) {
        const Code part = piece(keys, keys.ForKey(key), d);
        for (int64_t h = 0; h < together_; ++h) {
          const Code& query = queries[h][d / c_.lanes()];
          sums[h] = d == 0 ? query * part : c_.MultiplyAdd(query, part, sums[h]);
        }
      }
      for (int64_t h = 0; h < together_; ++h)
        c_.Store(ProductOf(h, key - step.keys.first), sums[h]);
    });
  }

  // Leaves the scores in `weights_`, and returns the greatest in each lane for each head.
  std::vector<Variable> Score(const Step& step) const {
    std::vector<ScoreFunction> functions;
    for (const Head& head : step.heads)
      functions.emplace_back(c_, node_, head, ScoreFunction::Lanes::kKeys, step.query);
    std::vector<Variable> greatest = c_.NewVariables(together_, c_.Floats(kLowestScore));
    c_.For(step.keys.first, step.keys.end, c_.lanes(), [&](const Code& first) {
      const Code is_key = c_.LanesBelow(step.keys.end - first);
      for (int64_t h = 0; h < together_; ++h) {
        // These come first, because LLVM would move the sums past their branch, but not the loads.
        const Codes inputs = functions[h].InputsAt(first);
        const Code vectors = ProductOf(h, first - step.keys.first);
        const Code products = c_.LanesAcross(
            [&](int64_t lane) { return c_.Load(kFloat, vectors + 4 * lane * c_.lanes()); }, SumOf);
        const Code scores = is_key.Then(functions[h].Apply(products, inputs),
                                        c_.Floats(-std::numeric_limits<double>::infinity()));
        c_.Store(WeightsOf(h) + (first - step.keys.first) * 4, scores);
        greatest[h].Set(greatest[h].Get().Max(scores));
      }
    });
    return greatest;
  }

  // Turns the scores into weights, and returns the factor by which each head's earlier results
  // shrink.
  Codes Weigh(const Step& step, const std::vector<Variable>& in_lanes) const {
    Codes greatest;
    Codes shrinks;
    std::vector<Variable> sums;
    for (int64_t h = 0; h < together_; ++h) {
      const Code place = step.parts[h] + 4 * layout_.greatest;
      const Code before = c_.Load(kFloat, place);
      c_.Store(place,
               greatest.emplace_back(before.Max(c_.AcrossLanes(in_lanes[h].Get(), GreaterOf))));
      shrinks.push_back(WeightOf(c_, before, greatest[h]));
      sums.push_back(
          c_.NewVariable(c_.Load(kFloat, step.parts[h] + 4 * layout_.sums) * shrinks[h]));
    }
    c_.For(c_.Size(0), step.keys.end - step.keys.first, c_.lanes(), [&](const Code& key) {
      for (int64_t h = 0; h < together_; ++h) {
        const Code place = WeightsOf(h) + key * 4;
        const Code weights = WeightOf(c_, c_.Load(kFloat, place), greatest[h]);
        c_.Store(place, weights);
        sums[h].Set(sums[h].Get() + weights);
      }
    });
    for (int64_t h = 0; h < together_; ++h)
      c_.Store(step.parts[h] + 4 * layout_.sums, sums[h].Get());
    return shrinks;
  }

  // Adds the weighted values to `count` elements of the results from `start` on.
  void AddValues(const Step& step, const Codes& shrinks, int64_t start, int64_t count) const {
    const HeadOperand values = step.heads[0].Operand("values");
    std::vector<std::vector<Variable>> sums(together_);
    for (int64_t h = 0; h < together_; ++h) {
      for (int64_t e = start; e < start + count; e += c_.lanes())
        sums[h].push_back(c_.NewVariable(c_.Load(kFloat, step.parts[h] + 4 * e) * shrinks[h]));
    }
    c_.For(step.keys.first, step.keys.end, 1, [&](const Code& key) {
      Prefetch(step.values_ahead.start + (key - step.block) * step.values_ahead.stride,
               start * BytesOf(values.type), (start + count) * BytesOf(values.type));
      Codes row;
      for (int64_t e = start; e < start + count; e += c_.lanes()) {
        row.push_back(c_.Load(values.type, values.ForKey(key) + e * BytesOf(values.type),
                              c_.Size(start + count - e)));
      }
      for (int64_t h = 0; h < together_; ++h) {
        const Code weight = c_.LoadOne(kFloat, WeightsOf(h) + (key - step.keys.first) * 4);
        for (size_t v = 0; v < row.size(); ++v)
          sums[h][v].Set(c_.MultiplyAdd(weight, row[v], sums[h][v].Get()));
      }
    });
    for (int64_t h = 0; h < together_; ++h) {
      for (int64_t v = 0; v < std::ssize(sums[h]); ++v)
        c_.Store(step.parts[h] + 4 * (start + v * c_.lanes()), sums[h][v].Get());
    }
  }

  void Attend(const Step& step) const {
    Multiply(step);
    const Codes shrinks = Weigh(step, Score(step));
    const int64_t most = (c_.target().vector_registers - 2) / (together_ + 1);
    const int64_t vectors = (sizes_.value_size + c_.lanes() - 1) / c_.lanes();
    const int64_t passes = (vectors + most - 1) / most;
    const int64_t width = (vectors + passes - 1) / passes * c_.lanes();
    for (int64_t start = 0; start < sizes_.value_size; start += width)
      AddValues(step, shrinks, start, std::min(width, sizes_.value_size - start));
  }

  Coder& c_;
  const Node& node_;
  AttentionSizes sizes_;
  PartLayout layout_;
  int64_t together_;
  Code products_;
  Code weights_;
};

}  // namespace

void GenerateAttendParts(Coder& c, const Node& node) { PartsGenerator(c, node).Run(); }

}  // namespace kiln::compiler
