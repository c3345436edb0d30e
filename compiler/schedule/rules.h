#pragma once

#include "compiler/loop/target.h"
#include "compiler/schedule/schedule.h"

namespace kiln {

// Schedules a freshly lowered kernel by rules, without any search, and returns the steps taken.
Schedule ScheduleByRules(Kernel& kernel, const Target& target);

}  // namespace kiln
