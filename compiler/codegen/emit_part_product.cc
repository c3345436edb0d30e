// A tensor-core instruction multiplies 16 rows by 8 columns over 32 bytes of depth. Lane 4g + t of
// the warp holds, of each operand, words t and t + 4 of lines g and g + 8, and of the result,
// columns 2t and 2t + 1 of rows g and g + 8 (the PTX manual, "Matrix Fragments for mma.m16n8k16").

#include "compiler/codegen/emit_part_product.h"

#include "compiler/codegen/emit_control.h"
#include "compiler/codegen/nvvm.h"

namespace kiln::compiler {
namespace {

using llvm::Value;

constexpr int64_t kFloatsInChunk = 4;
constexpr int64_t kFragmentLines = 16;
constexpr int64_t kFragmentBytes = 32;

}  // namespace

PartProduct::PartProduct(llvm::IRBuilder<>& builder, const BlockProduct& product,
                         const IndexEmitter& scope, const Expr& thread,
                         std::array<bool, 2> along_depth)
    : b_(builder),
      product_(product),
      along_depth_(along_depth),
      type_(product.element_bytes() == 1 ? b_.getInt32Ty() : b_.getFloatTy()) {
  const Exprs place = Delinearize(
      FloorDiv(thread, product.tensor_cores ? kWarpThreads : 1),
      {product.slices, product.tile[0] / product.part[0], product.tile[1] / product.part[1]});
  slice_ = place[0];
  part_ = {place[1], place[2]};
  const Expr lane = Mod(thread, kWarpThreads);
  std::array<Expr, 2> first;
  for (const int side : {0, 1}) {
    if (product.tensor_cores) {
      counts_[side] = product.part[side] / (side == 0 ? 8 : 4);
      first[side] =
          part_[side] * product.part[side] + (side == 0 ? FloorDiv(lane, 4) : Mod(lane, 4) * 2);
    } else {
      counts_[side] = product.part[side];
      first[side] = part_[side] * (along_depth[side] ? 1 : kFloatsInChunk);
    }
    const Expr read = product.tensor_cores ? FirstRead(side, lane) : OffsetOf(side, first[side], 0);
    reads_[side] = scope.Emit(
        scope.Resolve(read + OffsetOf(side, 0, slice_ * (kSliceBytes / product.element_bytes()))));
  }
  write_ = scope.Emit(scope.Resolve(first[0] * product.ResultStride() + first[1]));
  for (int64_t i = 0; i < counts_[0] * counts_[1]; ++i) sums_.push_back(NewVariable(b_, type_));
}

Expr PartProduct::OffsetOf(int side, const Expr& position, const Expr& depth) const {
  const bool along = along_depth_[side];
  return (along ? position : depth) * product_.LineBytes(side, along) +
         (along ? depth : position) * product_.element_bytes();
}

// Without tensor cores, the threads' sums interleave so that neighbours read neighbouring chunks.
int64_t PartProduct::Distance(int side, int64_t index) const {
  if (product_.tensor_cores) return side == 0 ? 8 * index : index / 2 * 8 + index % 2;
  const int64_t parts = product_.tile[side] / product_.part[side];
  const int64_t run = along_depth_[side] ? 1 : kFloatsInChunk;
  return index / run * run * parts + index % run;
}

// For ldmatrix, each run of 8 lanes gives the lines of one quarter of a fragment.
Expr PartProduct::FirstRead(int side, const Expr& lane) const {
  const Expr start = part_[side] * product_.part[side];
  if (!along_depth_[side] && product_.element_bytes() == 4)
    return OffsetOf(side, start + FloorDiv(lane, 4), Mod(lane, 4));
  const Expr line = Mod(lane, 8);
  return QuarterOffset(side, FloorDiv(lane, 8)) +
         (along_depth_[side] ? OffsetOf(side, start + line, 0) : OffsetOf(side, start, line));
}

// A quarter of a fragment is half its positions by half its depth. The quarters that one
// instruction takes are loaded into adjacent registers, or the assembler would have to move them.
Expr PartProduct::QuarterOffset(int side, const Expr& quarter) const {
  const std::array halves = {Mod(quarter, 2), FloorDiv(quarter, 2)};
  return OffsetOf(side, halves[side] * 8,
                  halves[1 - side] * (kGpuChunkBytes / product_.element_bytes()));
}

Value* PartProduct::At(Value* start, int side, int64_t position, int64_t depth) const {
  return b_.CreatePtrAdd(start, b_.getInt64(OffsetOf(side, position, depth).value()));
}

void PartProduct::Clear() {
  for (Value* sum : sums_) b_.CreateStore(llvm::Constant::getNullValue(type_), sum);
}

void PartProduct::Multiply(const std::array<Value*, 2>& tiles) {
  const std::array starts = {b_.CreatePtrAdd(tiles[0], reads_[0]),
                             b_.CreatePtrAdd(tiles[1], reads_[1])};
  if (product_.tensor_cores) {
    for (int64_t bytes = 0; bytes < kSliceBytes; bytes += kFragmentBytes)
      MultiplyFragments(starts, bytes / product_.element_bytes());
    return;
  }
  EmitRepeat(b_, "chunk", b_.getInt64(0), b_.getInt64(kSliceBytes / kGpuChunkBytes),
             [&](Value* chunk) {
               const auto advanced = [&](int side) {
                 return b_.CreatePtrAdd(
                     starts[side],
                     b_.CreateMul(chunk, b_.getInt64(OffsetOf(side, 0, kFloatsInChunk).value())));
               };
               MultiplyScalars({advanced(0), advanced(1)});
             });
}

// Loads the thread's operand values for four consecutive depths, indexed by depth and then by
// position.
std::array<PartProduct::Registers, 4> PartProduct::LoadFourDeep(Value* start, int side) {
  std::array<Registers, kFloatsInChunk> values;
  const bool along = along_depth_[side];
  for (int64_t i = 0; i < counts_[side]; ++i) {
    const int64_t depth = along ? 0 : i % kFloatsInChunk;
    Value* chunk = b_.CreateAlignedLoad(llvm::FixedVectorType::get(type_, kFloatsInChunk),
                                        At(start, side, Distance(side, i - depth), depth),
                                        llvm::Align(kGpuChunkBytes));
    for (int64_t lane = 0; lane < kFloatsInChunk; ++lane)
      values[along ? lane : depth].push_back(b_.CreateExtractElement(chunk, lane));
  }
  return values;
}

void PartProduct::MultiplyScalars(const std::array<Value*, 2>& starts) {
  const std::array<Registers, kFloatsInChunk> left = LoadFourDeep(starts[0], 0);
  const std::array<Registers, kFloatsInChunk> right = LoadFourDeep(starts[1], 1);
  Registers sums;
  for (Value* sum : sums_) sums.push_back(b_.CreateLoad(type_, sum));
  for (int64_t depth = 0; depth < kFloatsInChunk; ++depth) {
    for (size_t i = 0; i < sums.size(); ++i)
      sums[i] = b_.CreateFMA(left[depth][i / counts_[1]], right[depth][i % counts_[1]], sums[i]);
  }
  for (size_t i = 0; i < sums.size(); ++i) b_.CreateStore(sums[i], sums_[i]);
}

// Returns one register for each quarter of the fragment.
PartProduct::Registers PartProduct::LoadFragment(Value* start, int side, int64_t position,
                                                 int64_t depth) {
  const bool is_tf32 = product_.element_bytes() == 4;
  Value* matrices = nullptr;
  if (along_depth_[side] || !is_tf32) {
    matrices = CallNvvm(
        b_, Cat("ldmatrix.sync.aligned.m8n8.x4", along_depth_[side] ? "" : ".trans", ".b16"),
        {At(start, side, position, depth)});
  }
  Registers fragment;
  for (unsigned i = 0; i < 4; ++i) {
    Value* word =
        matrices != nullptr
            ? b_.CreateExtractValue(matrices, i)
            : b_.CreateLoad(type_, b_.CreatePtrAdd(At(start, side, position, depth),
                                                   b_.getInt64(QuarterOffset(side, i).value())));
    fragment.push_back(is_tf32 ? CallNvvm(b_, "f2tf32.rna", {word}) : word);
  }
  return fragment;
}

std::string PartProduct::MmaName() const {
  const ElementType left = product_.factors[0].load->type;
  const ElementType right = product_.factors[1].load->type;
  if (left == ElementType::kFloat32) return "mma.m16n8k8.row.col.tf32";
  if (left == ElementType::kFloat16) return "mma.m16n8k16.row.col.f32.f32";
  if (left == ElementType::kBFloat16) return "mma.m16n8k16.row.col.bf16";
  const auto name = [](ElementType type) { return IsSigned(type) ? ".s8" : ".u8"; };
  return Cat("mma.m16n8k32.row.col", name(left), left == right ? "" : name(right));
}

void PartProduct::MultiplyFragments(const std::array<Value*, 2>& starts, int64_t depth) {
  std::array<std::vector<Registers>, 2> fragments;
  for (const int side : {0, 1}) {
    for (int64_t position = 0; position < product_.part[side]; position += kFragmentLines)
      fragments[side].push_back(LoadFragment(starts[side], side, position, depth));
  }
  for (int64_t row = 0; row < counts_[0]; row += 2) {
    for (int64_t column = 0; column < counts_[1]; column += 2) {
      Registers operands = fragments[0][row / 2];
      const Registers& right = fragments[1][column / 4];
      operands.insert(operands.end(), {right[column % 4], right[column % 4 + 1]});
      const std::array sums = {Sum(row, column), Sum(row, column + 1), Sum(row + 1, column),
                               Sum(row + 1, column + 1)};
      for (Value* sum : sums) operands.push_back(b_.CreateLoad(type_, sum));
      Value* results = CallNvvm(b_, MmaName(), operands);
      for (unsigned i = 0; i < sums.size(); ++i)
        b_.CreateStore(b_.CreateExtractValue(results, i), sums[i]);
    }
  }
}

void PartProduct::Store(Value* result, Value* add) {
  const int64_t run = product_.tensor_cores ? 2 : (along_depth_[1] ? 1 : kFloatsInChunk);
  auto* type = llvm::FixedVectorType::get(type_, run);
  const llvm::Align alignment(4 * run);
  Value* start = b_.CreateGEP(type_, result, write_);
  for (int64_t row = 0; row < counts_[0]; ++row) {
    for (int64_t column = 0; column < counts_[1]; column += run) {
      Value* sums = llvm::PoisonValue::get(type);
      for (int64_t i = 0; i < run; ++i)
        sums = b_.CreateInsertElement(sums, b_.CreateLoad(type_, Sum(row, column + i)), i);
      Value* address = b_.CreateConstGEP1_64(
          type_, start, Distance(0, row) * product_.ResultStride() + Distance(1, column));
      if (add != nullptr) {
        Value* old = b_.CreateAlignedLoad(type, address, alignment);
        sums = b_.CreateSelect(
            add, type_->isFloatTy() ? b_.CreateFAdd(old, sums) : b_.CreateAdd(old, sums), sums);
      }
      b_.CreateAlignedStore(sums, address, alignment);
    }
  }
}

}  // namespace kiln::compiler
