#include "compiler/codegen/generators/attention_coder.h"

#include <map>

#include "compiler/codegen/emit_control.h"

namespace kiln::compiler {

AttentionSizes::AttentionSizes(const Node& node) {
  const Exprs& extents = node.exprs("extents");
  Require(extents.size() >= 3, "attention needs heads, queries and keys");
  heads = extents.end()[-3];
  queries = extents.end()[-2];
  keys = extents.back();
  if (node.op == Op::kKeyRanges) return;
  key_size = node.expr("key_size").value();
  value_size = node.expr("value_size").value();
}

Head::Head(const Coder& c, const Node& node, const Code& number)
    : c_(c), node_(node), scope_(c.symbols()) {
  const Exprs& extents = node.exprs("extents");
  Code rest = number;
  for (size_t d = extents.size() - 2; d-- > 0;) {
    const Code extent = c.Size(extents[d]).Max(1);
    scope_.BindSymbol(Cat("i", d), (d == 0 ? rest : rest % extent).value());
    if (d > 0) rest = rest / extent;
  }
}

HeadOperand Head::Operand(const std::string& role) const {
  const OperandAccess access = OperandAccess::Of(node_, role);
  const ElementType type = node_.operands[access.operand].element();
  const auto bytes = [&](const Expr& elements) {
    return c_.Of(scope_.Emit(elements * BytesOf(type))).Settled();
  };
  return {type, c_.Buffer(access.operand) + bytes(access.start), bytes(access.query_stride),
          bytes(access.key_stride)};
}

KeyRange Head::RangeOf(const Code& query) const {
  if (!Has("ranges")) return {c_.Size(0), c_.Size(node_.exprs("extents").back())};
  const Code pair = Operand("ranges").ForQuery(query);
  return {c_.LoadOne(ElementType::kInt64, pair), c_.LoadOne(ElementType::kInt64, pair + 8)};
}

ScoreFunction::ScoreFunction(const Coder& c, const Node& node, const Head& head, Lanes lanes,
                             const Code& query)
    : c_(c), node_(node), lanes_(lanes), query_(query) {
  for (size_t position = 1; position < node.regions[0].inputs.size(); ++position) {
    const std::string role = Cat("score", position);
    operands_.push_back(head.Operand(role));
    loaded_.push_back(OperandAccess::Of(node, role).key_stride == 0 ? Input(position, c.Size(0))
                                                                    : Code());
  }
}

// A vector may run past the end of its row, as long as it stays inside the buffer. That makes all
// but the last few loads whole ones.
Code ScoreFunction::Input(size_t position, const Code& key) const {
  const HeadOperand& operand = operands_[position - 1];
  const OperandAccess access = OperandAccess::Of(node_, Cat("score", position));
  const Expr& stride = lanes_ == Lanes::kQueries ? access.query_stride : access.key_stride;
  const Code address = operand.At(query_, key);
  if (stride == 0) return c_.LoadOne(operand.type, address);
  Require(stride == 1, "the input of a score function must be contiguous along the lanes");
  const Code end =
      c_.Buffer(access.operand) + c_.Size(node_.operands[access.operand].type().bytes());
  llvm::IRBuilder<>& b = c_.builder();
  const Code left = c_.Of(b.CreatePtrDiff(b.getInt8Ty(), end.value(), address.value()));
  return c_.Of(EmitChoice(
      b, (left < c_.lanes() * BytesOf(operand.type)).value(),
      [&] { return c_.Load(operand.type, address, left.Max(0) / BytesOf(operand.type)).value(); },
      [&] { return c_.Load(operand.type, address).value(); }));
}

Codes ScoreFunction::InputsAt(const Code& key) const {
  Codes inputs = loaded_;
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (!inputs[i]) inputs[i] = Input(i + 1, key);
  }
  return inputs;
}

Code ScoreFunction::Apply(const Code& products, const Codes& inputs) const {
  Codes all = inputs;
  all.insert(all.begin(), products);
  return c_.Apply(node_.regions[0], all);
}

}  // namespace kiln::compiler
