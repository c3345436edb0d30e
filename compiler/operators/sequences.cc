#include "compiler/operators/sequences.h"

#include <algorithm>
#include <array>

namespace kiln::compiler {
namespace {

// Returns how many elements the tensors before `position` have.
Expr ElementsBefore(ShapeBuilder& b, const Values& parts, const Expr& position) {
  if (position == 0) return 0;
  if (position == parts[1].shape()[0]) return parts[0].shape()[0];
  const Value sizes = b.Reduce(Op::kMul, b.Slice(parts[1], 0, 0, position), {1});
  return b.SizeIn(b.Reduce(Op::kAdd, sizes, {0}), false);
}

}  // namespace

std::optional<ItemType> ItemTypeOf(Value sequence) {
  if (sequence.node->operands.empty()) return std::nullopt;
  const Value first = sequence.operand(0);
  return ItemType{first.element(),
                  IsFlat(sequence) ? sequence.operand(1).shape()[1].value() : first.rank()};
}

Values FlatParts(ShapeBuilder& b, Value sequence, const ItemType& type) {
  const auto require_fit = [&](const ItemType& own) {
    Require(own.element == type.element, "a sequence cannot hold both ", own.element, " and ",
            type.element);
    if (own.rank != type.rank)
      throw Unsupported(
          "a sequence whose length is known only at run time cannot hold tensors of ranks ",
          own.rank, " and ", type.rank);
  };
  if (IsFlat(sequence)) {
    require_fit(*ItemTypeOf(sequence));
    return sequence.node->operands;
  }
  if (sequence.node->operands.empty()) {
    const Value none = b.Cast(b.Iota({0}, 0), type.element);
    return {none, b.Iota({0, type.rank}, 0)};
  }
  Values elements;
  Values shapes;
  for (const Value item : sequence.node->operands) {
    require_fit({item.element(), item.rank()});
    elements.push_back(b.Reshape(item, {item.type().elements()}));
    shapes.push_back(b.Reshape(b.Integers(item.shape()), {1, type.rank}));
  }
  return {b.Concat(elements, 0), b.Concat(shapes, 0)};
}

Expr LengthOfSequence(Value sequence) {
  return IsFlat(sequence) ? sequence.operand(1).shape()[0] : std::ssize(sequence.node->operands);
}

Value ItemAt(ShapeBuilder& b, Value sequence, const Expr& position) {
  if (!IsFlat(sequence) && position.is_constant())
    return sequence.node->operands.at(position.value());
  const std::optional<ItemType> type = ItemTypeOf(sequence);
  if (!type) throw InvalidInput("the sequence is empty");
  const Values parts = FlatParts(b, sequence, *type);
  const Values& items = sequence.node->operands;
  const bool alike = !IsFlat(sequence) && std::ranges::all_of(items, [&](Value item) {
    return item.shape() == items[0].shape();
  });
  const Exprs shape =
      alike ? items[0].shape() : b.SizesIn(b.Slice(parts[1], 0, position, 1), false);
  const Expr start = alike ? position * Product(shape) : ElementsBefore(b, parts, position);
  return b.Reshape(b.Slice(parts[0], 0, start, Product(shape)), shape);
}

Value Spliced(ShapeBuilder& b, Value sequence, const Expr& position, int64_t removed,
              Values added) {
  if (!IsFlat(sequence) && position.is_constant()) {
    Values items = sequence.node->operands;
    const auto first = items.begin() + position.value();
    items.insert(items.erase(first, first + removed), added.begin(), added.end());
    return b.Sequence(std::move(items));
  }
  const Value inserted = b.Sequence(std::move(added));
  const std::optional<ItemType> type =
      ItemTypeOf(sequence) ? ItemTypeOf(sequence) : ItemTypeOf(inserted);
  if (!type) throw InvalidInput("the sequence is empty");
  Values parts = FlatParts(b, sequence, *type);
  const Values middle = FlatParts(b, inserted, *type);
  const Expr start = ElementsBefore(b, parts, position);
  const std::array<Exprs, 2> cuts = {
      Exprs{start, removed == 0 ? start : ElementsBefore(b, parts, position + removed)},
      Exprs{position, position + removed}};
  for (size_t i = 0; i < parts.size(); ++i) {
    Values pieces = {b.Slice(parts[i], 0, 0, cuts[i][0]), middle[i]};
    if (const Expr rest = parts[i].shape()[0] - cuts[i][1]; rest != 0)
      pieces.push_back(b.Slice(parts[i], 0, cuts[i][1], rest));
    parts[i] = b.Concat(pieces, 0);
  }
  return b.Sequence(std::move(parts), kFlatSequence);
}

}  // namespace kiln::compiler
