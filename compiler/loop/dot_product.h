// Two CPU instructions for sums of products of narrow types: bytes and bfloat16s.
//
// "dot" multiplies the four bytes, or the two bfloat16s, of a 32-bit word by those of another word,
// and adds the products to an int32 or a float32. One operand's bytes are unsigned and the other's
// signed. It also multiplies two int16s, or shorts, by two bytes of either kind, which suits CPUs
// that cannot multiply bytes exactly. It replaces a stage's innermost reducing loop.
//
// "tiles" is a small matrix product of such words. It replaces the last five loops of a stage whose
// other loops all reduce: up to 16 words, their elements, 16 or 32 rows, 2 vectors and 16 lanes.
#pragma once

#include "compiler/loop/kernel.h"

namespace kiln::compiler {

inline constexpr std::string_view kDotInstruction = "dot";
inline constexpr std::string_view kTileInstruction = "tiles";
inline constexpr int64_t kTileSide = 16;

// Returns how many of the stage's factors fit in one word: 4 for bytes, and 2 for bfloat16s or
// shorts. Returns 0 if the stage is not a sum of products that these instructions support.
int64_t DotWidthOf(const Stage& stage);
// Returns whether the stage sums products of shorts and bytes, which only "dot" takes.
bool MultipliesShorts(const Stage& stage);

// Returns whether the stage's types, loops and addresses all suit `instruction`, which may also be
// one of those in block_product.h and transpose.h. Returns false for an unknown instruction.
bool CanUse(std::string_view instruction, const Kernel& kernel, const Stage& stage);

// Prepares a stage for code generation: drops the loop over a word's elements, and makes the stage
// load its operands as int32 words, the unsigned bytes or the shorts first. The two bytes that go
// with shorts are loaded as an int16 or a uint16. The result is no longer valid loop IR. CanUse
// must hold for "dot" or "tiles".
void ReadInWords(Kernel& kernel, Stage& stage);

}  // namespace kiln::compiler
