// Attention for many queries, with an online softmax, and the merging of partial results for a few.
//
// The lanes of a vector are queries. The softmax then never combines lanes, and the keys and the
// values are used as they are stored, without a transpose. Only a task's queries and its results
// are transposed, once.

#include <algorithm>

#include "compiler/codegen/generators/attention_coder.h"
#include "compiler/codegen/generators/generators.h"

namespace kiln::compiler {
namespace {

class TilesGenerator {
 public:
  TilesGenerator(Coder& c, const Node& node)
      : c_(c),
        node_(node),
        sizes_(node),
        width_(kVectorsInTile * c.lanes()),
        rows_(c.target().vector_registers >= 32 ? 8 : 6),
        block_(rows_ * 8),
        key_size_(InVectors(sizes_.key_size)),
        value_size_(InVectors(sizes_.value_size)),
        queries_(c.Scratch(4 * kQueriesInTask * key_size_)),
        results_(c.Scratch(4 * kQueriesInTask * value_size_)),
        greatest_(c.Scratch(4 * kQueriesInTask)),
        sums_(c.Scratch(4 * kQueriesInTask)),
        ranges_(c.Scratch(16 * kQueriesInTask / width_)),
        weights_(c.Scratch(4 * block_ * width_)),
        keys_(c.Scratch(4 * block_ * key_size_)),
        values_(c.Scratch(4 * block_ * value_size_)) {}

  void Run() {
    const Code queries = c_.Size(sizes_.queries);
    const Code tasks_in_head = c_.Size(CeilDiv(sizes_.queries, kQueriesInTask)).Max(1);
    c_.ForEachTask([&](const Code& number) {
      const Code head = number / tasks_in_head;
      const Code first = number % tasks_in_head * kQueriesInTask;
      const Task task{head, Head(c_, node_, head), first, (queries - first).Min(kQueriesInTask)};
      if (!task.head.Has("parts")) return Attend(task);
      c_.If(
          queries > kFewQueries, [&] { Attend(task); },
          [&] { c_.For(c_.Size(0), queries, 1, [&](const Code& query) { Merge(task, query); }); });
    });
  }

 private:
  static constexpr int64_t kVectorsInTile = 2;
  static constexpr ElementType kFloat = ElementType::kFloat32;

  struct Task {
    Code number;  // That of the head, among those of all batches.
    Head head;
    Code first;  // The first query.
    Code count;
  };

  int64_t InVectors(int64_t count) const {
    return (count + c_.lanes() - 1) / c_.lanes() * c_.lanes();
  }

  // A transposed matrix in scratch memory is [tiles, size, width_]. This returns the address of the
  // first element of a query, which is counted within its task.
  Code ColumnOf(const Code& matrix, int64_t size, const Code& query) const {
    return matrix + (query / width_ * (size * width_) + query % width_) * 4;
  }

  Code ResultOf(const Task& task, const Code& query) const {
    const Code heads = c_.Size(sizes_.heads).Max(1);
    const Code row = (task.number / heads * c_.Size(sizes_.queries) + query) * heads;
    return c_.Buffer(node_.operands.size()) + (row + task.number % heads) * (4 * sizes_.value_size);
  }

  // Divides the weighted values by the sum of the weights. Without any key they stay zeros.
  Code Normalized(const Code& values, const Code& sum) const {
    const Code is_defined =
        node_.attributes.contains("clears_nan") ? sum > 0 : c_.Size(sizes_.keys) > 0;
    return is_defined.Then(values * (sum.Like(1) / sum), c_.Floats(0));
  }

  // Returns the score of a query's sink. Without sinks it is one that has no weight.
  Code SinkOf(const Task& task) const {
    if (!task.head.Has("sinks")) return c_.Floats(-std::numeric_limits<double>::infinity());
    const HeadOperand sinks = task.head.Operand("sinks");
    return c_.Splat(c_.LoadOne(sinks.type, sinks.start));
  }

  void Merge(const Task& task, const Code& query) const {
    const PartLayout layout(sizes_.value_size);
    const Code count = c_.Size(CeilDiv(sizes_.keys, KeysInPart(sizes_.keys)));
    const HeadOperand parts = task.head.Operand("parts");
    const auto for_each_part = [&](const auto& body) {
      c_.For(c_.Size(0), count, 1, [&](const Code& part) {
        body([&](const Code& element) {
          return c_.Load(kFloat, parts.At(query, part) + element * 4);
        });
      });
    };
    const Code sink = SinkOf(task);
    const Variable greatest = c_.NewVariable(c_.Floats(kLowestScore).Max(sink));
    for_each_part([&](const auto& load) {
      greatest.Set(greatest.Get().Max(load(c_.Size(layout.greatest))));
    });
    c_.For(value_size_, c_.lanes(),
           [&](const Code& e) { c_.Store(results_ + e * 4, c_.Floats(0)); });
    const Variable sums = c_.NewVariable(c_.Floats(0));
    for_each_part([&](const auto& load) {
      const Code weight = WeightOf(c_, load(c_.Size(layout.greatest)), greatest.Get());
      sums.Set(c_.MultiplyAdd(weight, load(c_.Size(layout.sums)), sums.Get()));
      c_.For(value_size_, c_.lanes(), [&](const Code& e) {
        const Code place = results_ + e * 4;
        c_.Store(place, c_.MultiplyAdd(weight, load(e), c_.Load(kFloat, place)));
      });
    });
    const Code sum = c_.AcrossLanes(sums.Get(), SumOf) + WeightOf(c_, sink, greatest.Get());
    c_.ForPieces(sizes_.value_size, c_.lanes(), [&](const Code& e, int64_t length) {
      c_.Store(ResultOf(task, query) + e * 4, Normalized(c_.Load(kFloat, results_ + e * 4), sum),
               c_.Size(length));
    });
  }

  // Lanes past the task's last query repeat that one.
  void Start(const Task& task) const {
    const HeadOperand queries = task.head.Operand("queries");
    const Code sink = SinkOf(task);
    const Code greatest = c_.Floats(kLowestScore).Max(sink);
    const Code sum = WeightOf(c_, sink, greatest);
    c_.For(c_.Size(0), task.count, c_.lanes(), [&](const Code& query) {
      c_.ForPieces(sizes_.key_size, c_.lanes(), [&](const Code& d, int64_t length) {
        Codes rows;
        for (int64_t i = 0; i < c_.lanes(); ++i) {
          const Code row = queries.ForQuery(task.first + (query + i).Min(task.count - 1));
          rows.push_back(c_.Load(queries.type, row + d * BytesOf(queries.type), c_.Size(length)));
        }
        c_.Transpose(rows);
        const Code column = ColumnOf(queries_, key_size_, query) + d * (4 * width_);
        for (int64_t i = 0; i < length; ++i) c_.Store(column + 4 * i * width_, rows[i]);
      });
      const Code column = ColumnOf(results_, value_size_, query);
      c_.For(value_size_, 1,
             [&](const Code& e) { c_.Store(column + e * (4 * width_), c_.Floats(0)); });
      c_.Store(greatest_ + query * 4, greatest);
      c_.Store(sums_ + query * 4, sum);
    });
  }

  void Finish(const Task& task) const {
    c_.For(c_.Size(0), task.count, c_.lanes(), [&](const Code& query) {
      const Code sum = c_.Load(kFloat, sums_ + query * 4);
      const Code first = ResultOf(task, task.first + query);
      const Code stride = c_.Size(sizes_.heads * (4 * sizes_.value_size));
      c_.ForPieces(sizes_.value_size, c_.lanes(), [&](const Code& e, int64_t length) {
        const Code column = ColumnOf(results_, value_size_, query) + e * (4 * width_);
        Codes rows;
        for (int64_t i = 0; i < c_.lanes(); ++i)
          rows.push_back(Normalized(c_.Load(kFloat, column + 4 * i * width_), sum));
        c_.Transpose(rows);
        // A lane past the last query is stored in that query's place, and is then overwritten.
        for (int64_t i = c_.lanes(); i-- > 0;) {
          c_.Store(first + (task.count - query - 1).Min(i) * stride + e * 4, rows[i],
                   c_.Size(length));
        }
      });
    });
  }

  // Notes the keys that any query of each tile may attend to, and returns those of the whole task.
  KeyRange NoteRanges(const Task& task) const {
    if (!task.head.Has("ranges")) return task.head.RangeOf(task.first);
    const auto no_keys = [&] {
      return std::pair(c_.NewVariable(c_.Size(sizes_.keys)), c_.NewVariable(c_.Size(0)));
    };
    const auto widen = [](const std::pair<Variable, Variable>& range, const KeyRange& more) {
      range.first.Set(range.first.Get().Min(more.first));
      range.second.Set(range.second.Get().Max(more.end));
    };
    const auto of_task = no_keys();
    c_.For(c_.Size(0), task.count, width_, [&](const Code& tile) {
      const auto of_tile = no_keys();
      c_.For(tile, task.count.Min(tile + width_), 1,
             [&](const Code& query) { widen(of_tile, task.head.RangeOf(task.first + query)); });
      const Code pair = ranges_ + tile / width_ * 16;
      c_.Store(pair, of_tile.first.Get());
      c_.Store(pair + 8, of_tile.second.Get());
      widen(of_task, {of_tile.first.Get(), of_tile.second.Get()});
    });
    return {of_task.first.Get(), of_task.second.Get()};
  }

  // A dense copy does not conflict with itself in the cache, as rows that are far apart may. The
  // last key is repeated to fill a whole number of rows_.
  void CopyBlock(const Task& task, const KeyRange& block) const {
    const HeadOperand keys = task.head.Operand("keys");
    const HeadOperand values = task.head.Operand("values");
    const Code count = block.end - block.first;
    c_.For(c_.Size(0), (count + (rows_ - 1)) / rows_ * rows_, 1, [&](const Code& row) {
      const Code key = block.first + row.Min(count - 1);
      const auto copy = [&](const HeadOperand& from, int64_t size, const Code& to) {
        for (int64_t d = 0; d < size; d += c_.lanes()) {
          c_.Store(
              to + row * (4 * InVectors(size)) + 4 * d,
              c_.Load(from.type, from.ForKey(key) + d * BytesOf(from.type), c_.Size(size - d)));
        }
      };
      copy(keys, sizes_.key_size, keys_);
      copy(values, sizes_.value_size, values_);
    });
  }

  // Adds the outer product of `rows` scalars, which are `stride` bytes apart, and `vectors`
  // vectors.
  void AddOuterProduct(const std::vector<Variable>& sums, const Code& scalars, int64_t stride,
                       const Code& lanes, int64_t vectors) const {
    Codes loaded;
    for (int64_t v = 0; v < vectors; ++v) loaded.push_back(c_.Load(kFloat, lanes + v * Step()));
    for (int64_t row = 0; row < std::ssize(sums) / vectors; ++row) {
      const Code scalar = c_.Splat(c_.LoadOne(kFloat, scalars + row * stride));
      for (int64_t v = 0; v < vectors; ++v) {
        const Variable& sum = sums[row * vectors + v];
        sum.Set(c_.MultiplyAdd(scalar, loaded[v], sum.Get()));
      }
    }
  }

  int64_t Step() const { return 4 * c_.lanes(); }
  // Returns the address of a row of a matrix [rows, width_], such as the weights.
  Code RowOf(const Code& matrix, const Code& row) const { return matrix + row * (4 * width_); }

  void StoreTile(const std::vector<Variable>& sums, const Code& first_row, int64_t vectors) const {
    for (int64_t i = 0; i < std::ssize(sums); ++i)
      c_.Store(first_row + 4 * (i / vectors) * width_ + i % vectors * Step(), sums[i].Get());
  }

  // Computes one tile of queries against the keys `rows` of the copied block that starts at
  // `block`.
  void AttendTile(const Task& task, const Code& tile, int64_t vectors, const Code& block,
                  const KeyRange& rows) const {
    const Code queries = ColumnOf(queries_, key_size_, tile);
    c_.For(rows.first / rows_ * rows_, rows.end, rows_, [&](const Code& row) {
      const std::vector<Variable> products = c_.NewVariables(rows_ * vectors, c_.Floats(0));
      c_.ForPieces(sizes_.key_size, 2, [&](const Code& d, int64_t length) {
        for (int64_t i = 0; i < length; ++i) {
          AddOuterProduct(products, keys_ + (row * key_size_ + d + i) * 4, 4 * key_size_,
                          RowOf(queries, d + i), vectors);
        }
      });
      StoreTile(products, RowOf(weights_, row), vectors);
    });

    const auto state = [&](const Code& array, int64_t v) { return array + tile * 4 + v * Step(); };
    std::vector<ScoreFunction> functions;
    std::vector<Variable> greatest;
    for (int64_t v = 0; v < vectors; ++v) {
      functions.emplace_back(c_, node_, task.head, ScoreFunction::Lanes::kQueries,
                             task.first + tile + v * c_.lanes());
      greatest.push_back(c_.NewVariable(c_.Load(kFloat, state(greatest_, v))));
    }
    // Each score in the block is replaced by what `change` returns for it.
    const auto for_each_score = [&](const auto& change) {
      c_.For(rows.first, rows.end, 1, [&](const Code& row) {
        for (int64_t v = 0; v < vectors; ++v) {
          const Code place = RowOf(weights_, row) + v * Step();
          c_.Store(place, change(v, row, c_.Load(kFloat, place)));
        }
      });
    };
    for_each_score([&](int64_t v, const Code& row, const Code& products) {
      const Code scores = functions[v].Apply(products, functions[v].InputsAt(block + row));
      greatest[v].Set(greatest[v].Get().Max(scores));
      return scores;
    });
    Codes shrinks;
    std::vector<Variable> sums;
    for (int64_t v = 0; v < vectors; ++v) {
      shrinks.push_back(WeightOf(c_, c_.Load(kFloat, state(greatest_, v)), greatest[v].Get()));
      c_.Store(state(greatest_, v), greatest[v].Get());
      sums.push_back(c_.NewVariable(c_.Floats(0)));
    }
    for_each_score([&](int64_t v, const Code& /*row*/, const Code& scores) {
      const Code weights = WeightOf(c_, scores, greatest[v].Get());
      sums[v].Set(sums[v].Get() + weights);
      return weights;
    });
    for (int64_t v = 0; v < vectors; ++v) {
      const Code place = state(sums_, v);
      c_.Store(place, c_.MultiplyAdd(c_.Load(kFloat, place), shrinks[v], sums[v].Get()));
    }

    c_.ForPieces(sizes_.value_size, rows_, [&](const Code& e, int64_t length) {
      const Code results = RowOf(ColumnOf(results_, value_size_, tile), e);
      std::vector<Variable> weighted;
      for (int64_t i = 0; i < length * vectors; ++i) {
        const Code place = results + 4 * (i / vectors) * width_ + i % vectors * Step();
        weighted.push_back(c_.NewVariable(c_.Load(kFloat, place) * shrinks[i % vectors]));
      }
      c_.For(rows.first, rows.end, 1, [&](const Code& row) {
        AddOuterProduct(weighted, values_ + (row * value_size_ + e) * 4, 4, RowOf(weights_, row),
                        vectors);
      });
      StoreTile(weighted, results, vectors);
    });
  }

  // Returns whether the last tile of a task may be one vector wide, and whether any may be two.
  std::pair<bool, bool> WidthsNeeded() const {
    if (!sizes_.queries.is_constant()) return {true, true};
    const int64_t queries = sizes_.queries.value();
    return {(queries - 1) % width_<c_.lanes(), queries> c_.lanes()};
  }

  void Attend(const Task& task) const {
    Start(task);
    const KeyRange keys = NoteRanges(task);
    c_.For(keys.first, keys.end, block_, [&](const Code& block) {
      const Code count = (keys.end - block).Min(block_);
      CopyBlock(task, {block, block + count});
      c_.For(c_.Size(0), task.count, width_, [&](const Code& tile) {
        KeyRange rows = {c_.Size(0), count};
        if (task.head.Has("ranges")) {
          const Code pair = ranges_ + tile / width_ * 16;
          rows = {(c_.LoadOne(ElementType::kInt64, pair) - block).Max(0),
                  (c_.LoadOne(ElementType::kInt64, pair + 8) - block).Min(count)};
        }
        c_.If(rows.first < rows.end, [&] {
          const auto [narrow, wide] = WidthsNeeded();
          c_.If(
              narrow && wide ? task.count - tile > c_.lanes() : c_.Of(c_.builder().getInt1(wide)),
              [&] { AttendTile(task, tile, kVectorsInTile, block, rows); },
              [&] { AttendTile(task, tile, 1, block, rows); });
        });
      });
    });
    Finish(task);
  }

  Coder& c_;
  const Node& node_;
  AttentionSizes sizes_;
  int64_t width_;     // The queries in a tile.
  int64_t rows_;      // The keys, or the elements of a value, that a tile has in registers.
  int64_t block_;     // The keys that are copied at a time.
  int64_t key_size_;  // These two are rounded up to whole vectors.
  int64_t value_size_;
  // These are in scratch memory.
  Code queries_;   // Transposed.
  Code results_;   // Transposed, and not yet divided by `sums_`.
  Code greatest_;  // The greatest score of each query so far.
  Code sums_;      // The sum of each query's weights, which are relative to that score.
  Code ranges_;    // A KeyRange for each tile.
  Code weights_;   // [block_, width_]. It holds the products, then the scores, then the weights.
  Code keys_;
  Code values_;
};

}  // namespace

void GenerateAttendTiles(Coder& c, const Node& node) { TilesGenerator(c, node).Run(); }

}  // namespace kiln::compiler
