// The CPU's rule for kernels that reduce rows, such as a softmax or a normalisation.
#pragma once

#include <string>

#include "compiler/schedule/planner.h"

namespace kiln::compiler {

// Computes every local stage once for each row of the output stage `out`, with vectors that run
// along a row or across neighbouring rows, whichever is contiguous in memory.
void ScheduleRows(Planner& p, const std::string& out);

}  // namespace kiln::compiler
