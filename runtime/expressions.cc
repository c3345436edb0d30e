#include "runtime/expressions.h"

#include <algorithm>

#include "base/error.h"

namespace kiln::runtime {
namespace {

using Operation = schema::Expression::Op;

int64_t Apply(Operation op, int64_t a, int64_t b) {
  const int64_t divisor = std::max<int64_t>(b, 1);
  int64_t result = 0;
  switch (op) {
    case Operation::ADD:
    case Operation::MUL:
      Require(op == Operation::ADD ? !__builtin_add_overflow(a, b, &result)
                                   : !__builtin_mul_overflow(a, b, &result),
              "the inputs make a size that does not fit in 64 bits");
      return result;
    case Operation::FLOOR_DIV:
      return a / divisor - (a % divisor < 0 ? 1 : 0);
    case Operation::MOD:
      return a % divisor + (a % divisor < 0 ? divisor : 0);
    case Operation::MIN:
      return std::min(a, b);
    case Operation::MAX:
      return std::max(a, b);
    default:
      throw Unsupported("the bundle has an expression that this runtime does not know");
  }
}

}  // namespace

Expressions::Expressions(capnp::List<schema::Expression>::Reader lines) {
  for (const auto line : lines) {
    const bool is_leaf = line.getOp() == Operation::CONSTANT || line.getOp() == Operation::SYMBOL;
    Require(is_leaf || std::max(line.getLeft(), line.getRight()) < lines_.size(),
            "an expression reads a later one");
    lines_.push_back({line.getOp(), line.getValue(), line.getLeft(), line.getRight()});
  }
}

inline int64_t Expressions::ValueOf(const Line& line, std::span<const int64_t> symbols,
                                    const std::vector<int64_t>& values) {
  if (line.op == Operation::CONSTANT) return line.value;
  if (line.op != Operation::SYMBOL) return Apply(line.op, values[line.left], values[line.right]);
  Require(static_cast<uint64_t>(line.value) < symbols.size(),
          "an expression reads an unknown symbol");
  return symbols[line.value];
}

void Expressions::Evaluate(std::span<const int64_t> symbols, std::vector<int64_t>& values) const {
  values.resize(lines_.size());
  for (size_t i = 0; i < lines_.size(); ++i) values[i] = ValueOf(lines_[i], symbols, values);
}

std::vector<uint32_t> Expressions::LinesUsing(uint32_t symbol) const {
  std::vector<uint32_t> found;
  std::vector<bool> uses(lines_.size());
  for (uint32_t i = 0; i < lines_.size(); ++i) {
    const Line& line = lines_[i];
    uses[i] = line.op == Operation::SYMBOL
                  ? line.value == symbol
                  : line.op != Operation::CONSTANT && (uses[line.left] || uses[line.right]);
    if (uses[i]) found.push_back(i);
  }
  return found;
}

void Expressions::Update(std::span<const uint32_t> lines, std::span<const int64_t> symbols,
                         std::vector<int64_t>& values) const {
  for (const uint32_t i : lines) values[i] = ValueOf(lines_[i], symbols, values);
}

}  // namespace kiln::runtime
