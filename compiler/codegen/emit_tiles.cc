#include "compiler/codegen/emit_tiles.h"

#include <algorithm>
#include <array>

#include "compiler/codegen/emit_control.h"
#include "compiler/loop/dot_product.h"

namespace kiln::compiler {
namespace {

using llvm::Value;

constexpr int64_t kRowBytes = 4 * kTileSide;
constexpr int64_t kTileBytes = kTileSide * kRowBytes;

// The accumulators are registers 0 to 3.
constexpr int kFirstLeft = 4;
constexpr int kFirstRight = 6;
constexpr int kRegisters = 8;

// What LDTILECFG reads: the palette, then from byte 16 the widths and from byte 48 the heights.
std::array<uint8_t, 64> Configuration(int64_t words) {
  std::array<uint8_t, 64> bytes = {1};
  for (int tile = 0; tile < kRegisters; ++tile) {
    bytes[16 + 2 * tile] = tile >= kFirstLeft && tile < kFirstRight ? 4 * words : kRowBytes;
    bytes[48 + tile] = tile >= kFirstRight ? words : kTileSide;
  }
  return bytes;
}

const ScalarNode& LoadOf(const Scalar& operand) {
  return operand->kind == ScalarNode::Kind::kGuard ? *operand->operands[0] : *operand;
}

}  // namespace

TileEmitter::TileEmitter(llvm::IRBuilder<>& builder, MemoryEmitter& memory, const Stage& stage)
    : b_(builder),
      memory_(memory),
      stage_(stage),
      words_(stage.loops[level()]),
      rows_(stage.loops[level() + 1]),
      vectors_(stage.loops[level() + 2]),
      lanes_(stage.loops[level() + 3]) {
  llvm::AllocaInst* room = b_.CreateAlloca(llvm::ArrayType::get(b_.getInt8Ty(), 2 * kTileBytes));
  room->setAlignment(llvm::Align(kRowBytes));
  staging_ = room;
  const auto bytes = Configuration(words_.extent.value());
  b_.CreateStore(llvm::ConstantDataVector::get(b_.getContext(), llvm::ArrayRef(bytes)), staging_);
  Call("ldtilecfg", {staging_});
}

void TileEmitter::Call(const std::string& name, llvm::ArrayRef<Value*> operands) {
  b_.CreateIntrinsic(llvm::Intrinsic::lookupIntrinsicID("llvm.x86." + name), operands);
}

void TileEmitter::EachAccumulator(const std::function<void(int, int, int)>& visit) const {
  for (int down = 0; down * kTileSide < rows_.extent.value(); ++down) {
    for (int across = 0; across < 2; ++across) visit(2 * down + across, down, across);
  }
}

void TileEmitter::Clear() {
  EachAccumulator([&](int tile, int, int) { Call("tilezero", {b_.getInt8(tile)}); });
}

// Rows that are not evenly spaced, or not all in bounds, are copied to the staging area first.
void TileEmitter::Load(int tile, const Scalar& operand, IndexEmitter scope, const Loop& down,
                       int64_t first, const Loop& across) {
  const ScalarNode& load = LoadOf(operand);
  const int64_t count = std::min(down.extent.value(), kTileSide);
  scope.BindLanes(across.name, static_cast<int>(across.extent.value()));
  const auto from = [&](Value* start, Value* stride) {
    Call("tileloadd64", {b_.getInt8(tile), start, stride});
  };
  const auto copy = [&] {
    Value* start = b_.CreateConstGEP1_64(b_.getInt8Ty(), staging_, tile % 2 * kTileBytes);
    for (int64_t row = 0; row < count; ++row) {
      IndexEmitter at = scope;
      at.Fix(down.name, down.extent, first + row);
      b_.CreateStore(at.Widen(memory_.Load(at, load.name, load.index, operand->bounds)),
                     b_.CreateConstGEP1_64(b_.getInt8Ty(), start, row * kRowBytes));
    }
    from(start, b_.getInt64(kRowBytes));
  };
  const std::optional<MemoryEmitter::Rows> rows =
      memory_.EvenRows(scope, load.name, load.index, operand->bounds, down, first, count);
  if (!rows) return copy();
  EmitIf(b_, rows->all_inside, [&] { from(rows->start, rows->stride); }, copy);
}

void TileEmitter::Multiply(const IndexEmitter& scope) {
  const ScalarNode& product = *stage_.assignments[0].value;
  const bool unsigned_right = std::ranges::any_of(
      LoadOf(product.operands[0]).index, [&](const Expr& expr) { return expr.Uses(lanes_.name); });
  const char* instruction =
      IsFloat(product.type) ? "tdpbf16ps" : (unsigned_right ? "tdpbsud" : "tdpbusd");
  EachAccumulator([&](int tile, int down, int across) {
    IndexEmitter at = scope;
    at.Fix(vectors_.name, vectors_.extent, across);
    if (across == 0) {
      Load(kFirstLeft + down, product.operands[unsigned_right ? 1 : 0], at, rows_, down * kTileSide,
           words_);
    }
    if (down == 0)
      Load(kFirstRight + across, product.operands[unsigned_right ? 0 : 1], at, words_, 0, lanes_);
    Call(instruction,
         {b_.getInt8(tile), b_.getInt8(kFirstLeft + down), b_.getInt8(kFirstRight + across)});
  });
}

void TileEmitter::Store(const IndexEmitter& scope) {
  EachAccumulator([&](int tile, int down, int across) {
    IndexEmitter at = scope;
    at.Fix(vectors_.name, vectors_.extent, across);
    at.BindLanes(lanes_.name, kTileSide);
    const std::optional<MemoryEmitter::Rows> rows =
        memory_.EvenRows(at, stage_.name(), stage_.index, {}, rows_, down * kTileSide, kTileSide);
    if (!rows || rows->all_inside != nullptr) throw Internal("a tile is outside its buffer");
    Call("tilestored64", {b_.getInt8(tile), rows->start, rows->stride});
  });
}

// Once the registers are released, a context switch no longer has to save them.
void TileEmitter::Release() { Call("tilerelease", {}); }

}  // namespace kiln::compiler
