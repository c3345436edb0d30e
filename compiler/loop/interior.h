// Finds the interior of a stage: the vectors that lie wholly inside every buffer and every guard,
// and within one row of every index that wraps around or is clamped. There the stage needs neither
// masks nor gathers. With open dimensions, only a test at run time can tell which vectors these
// are.
#pragma once

#include <optional>

#include "compiler/loop/kernel.h"

namespace kiln::compiler {

struct Interior {
  // How many of the stage's loops are outside the test.
  size_t level = 0;
  // The test. These bounds use no loop from `level` on.
  Bounds test;
  // Where the test passes, this stage does the same as the original. Its indices are linear in the
  // lanes wherever that could be arranged.
  Stage stage;
  // Where the test passes, these bounds of `stage` hold in all the remaining iterations.
  Bounds holding;
};

// Returns nothing if the stage has no vectors, or if its interior would be no simpler than a full
// vector under its own guards is. If `masks_are_cheap`, saving masks alone does not count as
// simpler.
std::optional<Interior> InteriorOf(const Kernel& kernel, const Stage& stage, bool masks_are_cheap);

}  // namespace kiln::compiler
