#pragma once

#include "compiler/loop/target.h"
#include "compiler/schedule/decisions.h"
#include "compiler/schedule/schedule.h"

namespace kiln {

// ScheduleByRules for a GPU.
Schedule ScheduleForGpu(Kernel& kernel, const Target& target, bool tf32, Decisions* decisions);

// Whether a freshly lowered kernel's products get tiles within the limits of a block.
bool CanTileOnGpu(const Kernel& kernel, const Target& target, bool tf32);

}  // namespace kiln
