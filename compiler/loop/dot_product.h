// Two instructions for narrow products.
//
// "dot" multiplies the four bytes, or the two bfloat16s, of a 32-bit word by those of another word,
// and adds the products to an int32 or a float32. One operand's bytes are unsigned and the other's
// signed. It does all of a stage's innermost reducing loop.
//
// "tiles" is a small matrix product of such words. It does the last five loops of a stage whose
// other loops all reduce: up to 16 words, their elements, 16 or 32 rows, 2 vectors and 16 lanes.
#pragma once

#include "compiler/loop/kernel.h"

namespace kiln {

inline constexpr std::string_view kDotInstruction = "dot";
inline constexpr std::string_view kTileInstruction = "tiles";
inline constexpr int64_t kTileSide = 16;

// How many of the stage's products one word holds, or 0 if they are not such.
int64_t DotWidthOf(const Stage& stage);

// Whether the stage's loops and addresses suit the instruction too.
bool CanUse(std::string_view instruction, const Kernel& kernel, const Stage& stage);

// For code generation: drops the loop over a word's elements, and has the stage load its operands
// as int32 words, the unsigned bytes first. What comes of it is no valid loop IR. CanUse must hold.
void ReadInWords(Kernel& kernel, Stage& stage);

}  // namespace kiln
