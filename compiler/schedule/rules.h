// The entry point of the scheduling rules, for both CPUs and GPUs.
#pragma once

#include <string>

#include "compiler/loop/target.h"
#include "compiler/schedule/decisions.h"
#include "compiler/schedule/schedule.h"

namespace kiln::compiler {

struct RuleSchedule {
  Schedule steps;
  // Why the kernel gets slower code than the rules give to others of its kind, or empty if it gets
  // the usual code.
  std::string fallback;
};

// Schedules a freshly lowered kernel in place, by rules and without any search, and returns the
// steps that it applied. If `decisions` is not null, it supplies the departures from the rules and
// records the decisions made. With `tf32`, a GPU may round the operands of float32 products for its
// tensor cores.
//
// The rules must be able to schedule every kernel, so a step of theirs that fails is an internal
// error. Where `decisions` depart from the rules it is an invalid-input error, which only says that
// this combination of decisions does not work.
RuleSchedule ScheduleByRules(Kernel& kernel, const Target& target, bool tf32 = false,
                             Decisions* decisions = nullptr);

}  // namespace kiln::compiler
