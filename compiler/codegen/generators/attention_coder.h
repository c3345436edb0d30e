// What the generators of attention share: finding operands, and applying the score function.
#pragma once

#include <limits>
#include <string>

#include "compiler/codegen/generators/coder.h"
#include "compiler/ir/attention.h"

namespace kiln::compiler {

// The greatest score starts from this and not from minus infinity, so that subtracting it from a
// masked score never gives NaN.
inline constexpr double kLowestScore = std::numeric_limits<float>::lowest();

// An operand of attention within one head of one batch.
struct HeadOperand {
  // Returns the address of the operand's first element for a query and a key.
  Code At(const Code& query, const Code& key) const {
    return start + query * query_stride + key * key_stride;
  }
  Code ForQuery(const Code& query) const { return start + query * query_stride; }
  Code ForKey(const Code& key) const { return start + key * key_stride; }

  ElementType type;
  Code start;
  Code query_stride;  // In bytes.
  Code key_stride;
};

// The keys from `first` up to but not including `end`.
struct KeyRange {
  Code first;
  Code end;
};

// One head of one batch. Creating it emits code, so it is valid only where that code has run.
class Head {
 public:
  // `number` counts the heads of all batches.
  Head(const Coder& c, const Node& node, const Code& number);

  bool Has(const std::string& role) const { return node_.attributes.contains(role); }
  HeadOperand Operand(const std::string& role) const;
  // Returns the keys that a query may attend to. An empty range ends before its start or at it.
  KeyRange RangeOf(const Code& query) const;

 private:
  const Coder& c_;
  const Node& node_;
  IndexEmitter scope_;
};

// The score function of a head, for vectors whose lanes are consecutive queries or consecutive
// keys. The inputs that do not depend on the key are loaded once, when it is created.
class ScoreFunction {
 public:
  enum class Lanes : uint8_t { kQueries, kKeys };

  ScoreFunction(const Coder& c, const Node& node, const Head& head, Lanes lanes, const Code& query);

  // Loads the function's inputs, which may emit a branch. Lanes past the last query or key get any
  // value.
  Codes InputsAt(const Code& key) const;
  Code Apply(const Code& products, const Codes& inputs) const;

 private:
  Code Input(size_t position, const Code& key) const;

  const Coder& c_;
  const Node& node_;
  Lanes lanes_;
  Code query_;
  std::vector<HeadOperand> operands_;
  Codes loaded_;
};

// The sizes of attention, from its attributes.
struct AttentionSizes {
  explicit AttentionSizes(const Node& node);

  Expr heads;
  Expr queries;
  Expr keys;
  int64_t key_size = 0;
  int64_t value_size = 0;
};

// Returns the weight of a score, given a score that is at least as great.
inline Code WeightOf(const Coder& c, const Code& score, const Code& greatest) {
  return c.Of(c.math().ExpOfNegative((score - greatest).value()));
}

}  // namespace kiln::compiler
