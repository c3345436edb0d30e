#pragma once

// One level of Strassen's algorithm, which multiplies matrices of two by two blocks with seven
// products in place of eight.
//
// `strassen_weights` gives the float32 right operands of those products, [7, depth / 2, columns /
// 2]. It runs when the bundle is assembled. Its operand is a weight that holds the matrix, and its
// `strides` are those of the depth and of the columns in there.

#include <array>
#include <string>
#include <string_view>

#include "compiler/ir/graph.h"

namespace kiln::compiler {

inline constexpr int64_t kStrassenProducts = 7;

// For each product, how often it takes each block: top left, top right, bottom left, bottom right.
using StrassenSigns = std::array<std::array<int, 4>, kStrassenProducts>;
inline constexpr StrassenSigns kStrassenLeft = {{{1, 0, 0, 1},
                                                 {0, 0, 1, 1},
                                                 {1, 0, 0, 0},
                                                 {0, 0, 0, 1},
                                                 {1, 1, 0, 0},
                                                 {-1, 0, 1, 0},
                                                 {0, 1, 0, -1}}};
inline constexpr StrassenSigns kStrassenRight = {{{1, 0, 0, 1},
                                                  {1, 0, 0, 0},
                                                  {0, 1, 0, -1},
                                                  {-1, 0, 1, 0},
                                                  {0, 0, 0, 1},
                                                  {1, 1, 0, 0},
                                                  {0, 0, 1, 1}}};
// For each product, how often each block of the result takes it.
inline constexpr StrassenSigns kStrassenResult = {{{1, 0, 0, 1},
                                                   {0, 0, 1, -1},
                                                   {0, 1, 0, 1},
                                                   {1, 0, 1, 0},
                                                   {-1, 1, 0, 0},
                                                   {0, 0, 0, 1},
                                                   {1, 0, 0, 0}}};

// Throws an invalid-input error unless the node reads only elements that its operand has.
void VerifyStrassenWeights(const Node& node);

// Sets `out` to the bytes of the result of a `strassen_weights`, given those of its operand.
void SumStrassenWeights(const Node& node, std::string_view bytes, std::string& out);

}  // namespace kiln::compiler
