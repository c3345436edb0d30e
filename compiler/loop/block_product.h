// The instruction "block": the threads of a GPU's block work out a matrix product together. It does
// the whole of a stage with three loops: rows, columns and depth. The operands pass through a ring
// of tiles in shared memory, and the result ends up there too.
//
// 16-bit floats and bytes are multiplied on tensor cores, and float32 on the ordinary ones.
// "block_tf32" rounds float32 operands to 10 bits of mantissa, and takes tensor cores for them too.
#pragma once

#include <array>
#include <optional>

#include "compiler/loop/factors.h"

namespace kiln {

inline constexpr std::string_view kBlockInstruction = "block";
inline constexpr std::string_view kTf32BlockInstruction = "block_tf32";

inline constexpr int64_t kWarpThreads = 32;
inline constexpr int64_t kChunkBytes = 16;  // The most that a thread moves at once.
inline constexpr int64_t kSliceBytes = 64;  // Of the depth: what a worker sums in one step.
inline constexpr int64_t kLeastBlockSide = 16;
inline constexpr int64_t kGreatestBlockSide = 128;

// Pairs are of the rows and of the columns. A worker is a warp for tensor cores, or else a thread.
// Where a tile has too few parts for all workers, they form slices that share out the depth.
struct BlockProduct {
  std::array<Factor, 2> factors;
  bool tensor_cores = false;
  std::array<int64_t, 2> tile = {};
  std::array<int64_t, 2> part = {};  // Of the tile, that one worker sums.
  int64_t passes = 1;                // Tiles side by side.
  int64_t slices = 1;
  int64_t ring = 2;  // How many steps are in shared memory at once.

  int64_t element_bytes() const { return BytesOf(factors[0].load->type); }
  int64_t step() const { return slices * kSliceBytes / element_bytes(); }
  // An operand's tile is stored in lines that run along the depth, or across it. They are padded so
  // that neighbours start in different banks.
  int64_t LineBytes(int side, bool along_depth) const;
  int64_t OperandBytes(int side) const;
  int64_t StepBytes() const { return OperandBytes(0) + OperandBytes(1); }
  // In elements, between the rows of the result.
  int64_t ResultStride() const { return passes * tile[1] + 8; }
};

inline bool IsBlockInstruction(std::string_view name) {
  return name == kBlockInstruction || name == kTf32BlockInstruction;
}

// Whether the instruction takes the types of a stage's factors and sum.
bool HasBlockTypes(const Stage& stage);

// Nothing if the stage does not suit the instruction.
std::optional<BlockProduct> BlockProductOf(std::string_view instruction, const Kernel& kernel,
                                           const Stage& stage);

}  // namespace kiln
