#pragma once

// Rough counts of the instructions that a kernel runs.

#include <vector>

#include "compiler/loop/kernel.h"

namespace kiln::compiler {

inline constexpr int64_t kCostOfLongFunction = 16;  // Such as exp or tanh.

// Returns the instructions in one iteration of the stage.
int64_t CostOf(const Stage& stage);

// A count times some extents. Their product need not fit an integer.
struct WorkTerm {
  int64_t count;
  Exprs factors;
};

// Returns the instructions of a whole launch, with one term for each stage. An instruction on a
// vector counts once, and a wait for memory as the instructions that would take as long.
std::vector<WorkTerm> InstructionsOf(const Kernel& kernel);

}  // namespace kiln::compiler
