// The CPU's rule for kernels that reduce rows, such as a softmax or a normalisation.
#pragma once

#include <string>

#include "compiler/schedule/planner.h"

namespace kiln::compiler {

// Computes each of the local `stages` once for each row of the stage `out`, with vectors that run
// along a row or across neighbouring rows, whichever is contiguous in memory.
void ScheduleRows(Planner& p, const Names& stages, const std::string& out);

}  // namespace kiln::compiler
