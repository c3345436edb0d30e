#pragma once

#include "compiler/loop/target.h"
#include "compiler/schedule/decisions.h"
#include "compiler/schedule/schedule.h"

namespace kiln {

// Schedules a freshly lowered kernel by rules, without any search, and returns the steps taken.
// With `tf32`, a GPU may round the operands of float32 products for its tensor cores. Only where
// `decisions` depart from the rules may it throw an invalid-input error.
Schedule ScheduleByRules(Kernel& kernel, const Target& target, bool tf32 = false,
                         Decisions* decisions = nullptr);

}  // namespace kiln
