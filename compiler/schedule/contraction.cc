#include "compiler/schedule/contraction.h"

#include <algorithm>

namespace kiln::compiler {
namespace {

std::vector<Scalar> ReadsOf(const Planner& p, const std::string& anchor, const std::string& out) {
  std::vector<Scalar> reads = p.kernel().stage(out).Loads();
  std::erase_if(reads, [&](const Scalar& load) { return load->name != anchor; });
  return reads;
}

}  // namespace

bool IsTileable(const Planner& p, const std::string& anchor, const std::string& out) {
  const Stage& stage = p.kernel().stage(anchor);
  const std::vector<Scalar> loads = stage.Loads();
  const Scalar& value = stage.assignments[0].value;
  const auto is_load = [](Scalar scalar) {
    if (scalar->op == Op::kCast) scalar = scalar->operands[0];
    return (scalar->kind == ScalarNode::Kind::kGuard ? scalar->operands[0] : scalar)->kind ==
           ScalarNode::Kind::kLoad;
  };
  const bool product =
      loads.size() == 2 && value->op == Op::kMul && std::ranges::all_of(value->operands, is_load);
  const bool window = loads.size() == 1 && is_load(value);
  const std::vector<Scalar> reads = ReadsOf(p, anchor, out);
  const auto same = [&](const Scalar& read) { return read->index == reads[0]->index; };
  const auto picks = [&](const std::string& loop) {
    return std::ranges::any_of(reads[0]->index, [&](const Expr& expr) { return expr.Uses(loop); });
  };
  return (product || window) && stage.assignments.size() == 1 && !stage.loops.empty() &&
         !reads.empty() && std::ranges::all_of(reads, same) &&
         std::ranges::all_of(p.LoopsOf(out), picks) && !p.LoopsOf(out).empty();
}

std::vector<Operand> OperandsOf(const Planner& p, const std::string& anchor,
                                const std::string& out) {
  const Stage& stage = p.kernel().stage(anchor);
  Ranges ranges = p.kernel().RangesOf(stage);
  for (const Loop& loop : p.kernel().stage(out).loops) ranges.Declare(loop.name, loop.extent);
  const Exprs read_at = ReadsOf(p, anchor, out)[0]->index;
  Substitution values;
  for (size_t d = 0; d < read_at.size(); ++d) values[stage.index[d].ToString()] = read_at[d];
  std::vector<Operand> operands;
  for (const Scalar& load : stage.Loads()) {
    const Buffer& buffer = p.kernel().buffer(load->name);
    const Expr offset = buffer.type.Offset(Substitute(load->index, values));
    operands.push_back(
        {buffer.name, ranges.Simplify(offset), buffer.role == Buffer::Role::kWeight});
  }
  return operands;
}

Exprs OffsetsOf(const Planner& p, const std::string& anchor, const std::string& out) {
  Exprs offsets;
  for (const Operand& operand : OperandsOf(p, anchor, out)) offsets.push_back(operand.offset);
  return offsets;
}

}  // namespace kiln::compiler
