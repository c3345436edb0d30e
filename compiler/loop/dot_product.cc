#include "compiler/loop/dot_product.h"

#include <algorithm>
#include <ranges>

#include "compiler/loop/block_product.h"
#include "compiler/loop/transpose.h"

namespace kiln::compiler {
namespace {

using enum ElementType;
// Returns the stage's factors, with signed bytes last and shorts first. Returns an empty list
// unless both are cast before they are multiplied.
std::vector<Factor> NarrowFactorsOf(const Stage& stage) {
  std::vector<Factor> factors = FactorsOf(stage);
  const auto is_cast = [](const Scalar& operand) { return operand->op == Op::kCast; };
  if (factors.empty() || !std::ranges::all_of(stage.assignments[0].value->operands, is_cast))
    return {};
  if (factors[0].load->type == kInt8 || factors[1].load->type == kInt16)
    std::swap(factors[0], factors[1]);
  return factors;
}

const Loop* InnermostReducing(const Stage& stage) {
  const auto loops = stage.loops | std::views::reverse;
  const auto found = std::ranges::find(loops, true, &Loop::reduces);
  return found == loops.end() ? nullptr : &*found;
}

size_t AxisOf(const ScalarNode& load, const Loop& loop) {
  return std::ranges::find_if(load.index, [&](const Expr& expr) { return expr.Uses(loop.name); }) -
         load.index.begin();
}

bool ReadsWholeWords(const Kernel& kernel, const Factor& factor, const Loop& loop) {
  const ScalarNode& load = *factor.load;
  const Buffer& buffer = kernel.buffer(load.name);
  const auto uses = [&](const Expr& expr) { return expr.Uses(loop.name); };
  int64_t loads = 0;
  for (const Stage& stage : kernel.stages)
    loads += std::ranges::count(stage.Loads(), load.name, &ScalarNode::name);
  if (loads != 1 || !buffer.is_read_only() || buffer.type.layout.block != 1 ||
      std::ranges::count_if(load.index, uses) != 1 ||
      std::ranges::any_of(factor.bounds, uses, &Bound::index))
    return false;
  const size_t axis = AxisOf(load, loop);
  const Expr start = load.index[axis] - Expr::Variable(loop.name);
  Expr stride;
  return !uses(start) && Mod(start, loop.extent) == 0 &&
         Mod(buffer.type.shape[axis], loop.extent) == 0 &&
         IsLinearIn(buffer.type.Offset(load.index), loop.name, &stride) && stride == 1;
}

bool CanDot(const Kernel& kernel, const Stage& stage) {
  const Loop* loop = InnermostReducing(stage);
  if (loop == nullptr || loop->mode != LoopMode::kUnrolled || DotWidthOf(stage) == 0 ||
      loop->extent != DotWidthOf(stage) || stage.loops.back().reduces)
    return false;
  const auto guards_it = [&](const Bound& guard) { return guard.index.Uses(loop->name); };
  const auto prefetches_in_it = [&](const Prefetch& prefetch) {
    return stage.PositionOf(prefetch.loop) >= stage.PositionOf(loop->name);
  };
  return std::ranges::none_of(stage.guards, guards_it) &&
         std::ranges::none_of(stage.prefetches, prefetches_in_it) &&
         std::ranges::count(kernel.stages, stage.name(), &Stage::host) == 0 &&
         std::ranges::all_of(NarrowFactorsOf(stage), [&](const Factor& factor) {
           return ReadsWholeWords(kernel, factor, *loop);
         });
}

bool CanMultiplyTiles(const Kernel& kernel, const Stage& stage) {
  if (stage.loops.size() < 5 || !CanDot(kernel, stage) || MultipliesShorts(stage)) return false;
  const auto own = std::span(stage.loops).last(5);
  const Loop& words = own[0];
  const Loop& rows = own[2];
  const Loop& vectors = own[3];
  const Loop& lanes = own[4];
  const auto uses = [](const Factor& factor, const Loop& loop) { return factor.Uses(loop.name); };
  std::vector<Factor> factors = NarrowFactorsOf(stage);
  if (AxisOf(*factors[0].load, lanes) < factors[0].load->index.size())
    std::swap(factors[0], factors[1]);
  const auto prefetches_in_it = [&](const Prefetch& prefetch) {
    return std::ranges::count(own, prefetch.loop, &Loop::name) > 0;
  };
  const auto is_other = [&](const Stage& other) {
    return &other != &stage && other.instruction == kTileInstruction;
  };
  const Exprs index = {Expr::Variable(rows.name), Expr::Variable(vectors.name),
                       Expr::Variable(lanes.name)};
  const ScalarNode& initial = *stage.assignments[0].initial;
  return std::all_of(stage.loops.begin(), stage.loops.end() - 3, std::mem_fn(&Loop::reduces)) &&
         ProveAtMost(2, words.extent) && words.extent.is_constant() &&
         words.extent.value() <= kTileSide &&
         (rows.extent == kTileSide || rows.extent == 2 * kTileSide) && vectors.extent == 2 &&
         lanes.extent == kTileSide && stage.index == index && stage.guards.empty() &&
         kernel.BufferOf(stage).role == Buffer::Role::kLocal &&
         initial.kind == ScalarNode::Kind::kConstant &&
         ToReal(initial.type, initial.constant) == 0 && !uses(factors[0], vectors) &&
         !uses(factors[0], lanes) && !uses(factors[1], rows) &&
         AxisOf(*factors[1].load, lanes) < factors[1].load->index.size() &&
         std::ranges::none_of(stage.prefetches, prefetches_in_it) &&
         std::ranges::none_of(kernel.stages, is_other);
}

}  // namespace

bool MultipliesShorts(const Stage& stage) {
  const std::vector<Factor> factors = NarrowFactorsOf(stage);
  return !factors.empty() && stage.assignments[0].value->type == kInt32 &&
         factors[0].load->type == kInt16 &&
         (factors[1].load->type == kInt8 || factors[1].load->type == kUint8);
}

int64_t DotWidthOf(const Stage& stage) {
  const std::vector<Factor> factors = NarrowFactorsOf(stage);
  if (factors.empty()) return 0;
  const std::array types = {factors[0].load->type, factors[1].load->type,
                            stage.assignments[0].value->type};
  if (types == std::array{kBFloat16, kBFloat16, kFloat32} || MultipliesShorts(stage)) return 2;
  return types == std::array{kUint8, kInt8, kInt32} ? 4 : 0;
}

bool CanUse(std::string_view instruction, const Kernel& kernel, const Stage& stage) {
  if (instruction == kTransposeInstruction) return CanTranspose(kernel, stage);
  if (IsBlockInstruction(instruction))
    return BlockProductOf(instruction, kernel, stage).has_value();
  return instruction == kDotInstruction
             ? CanDot(kernel, stage)
             : instruction == kTileInstruction && CanMultiplyTiles(kernel, stage);
}

void ReadInWords(Kernel& kernel, Stage& stage) {
  const Loop loop = *InnermostReducing(stage);
  std::vector<Scalar> words;
  for (const Factor& factor : NarrowFactorsOf(stage)) {
    const size_t axis = AxisOf(*factor.load, loop);
    TensorType& type = kernel.buffer(factor.load->name).type;
    const bool is_half_word = BytesOf(type.element) * loop.extent.value() == 2;
    const ElementType word = is_half_word ? (type.element == kInt8 ? kInt16 : kUint16) : kInt32;
    type.element = word;
    type.shape[axis] = FloorDiv(type.shape[axis], loop.extent);
    Exprs index = factor.load->index;
    index[axis] = FloorDiv(index[axis] - Expr::Variable(loop.name), loop.extent);
    words.push_back(MakeGuard(factor.bounds, MakeLoad(word, factor.load->name, index),
                              MakeConstant(word, {.integer = 0})));
    for (Stage& each : kernel.stages) {
      for (Prefetch& prefetch : each.prefetches) {
        if (prefetch.buffer == factor.load->name)
          prefetch.offset = FloorDiv(prefetch.offset, loop.extent);
      }
    }
  }
  ScalarNode product = *stage.assignments[0].value;
  product.operands = words;
  stage.assignments[0].value = std::make_shared<const ScalarNode>(product);
  std::erase_if(stage.loops, [&](const Loop& other) { return other.name == loop.name; });
}

}  // namespace kiln::compiler
