// The rules for CPU stages that compute each element on its own.
#pragma once

#include <string>

#include "compiler/schedule/planner.h"

namespace kiln::compiler {

inline constexpr int64_t kShortestVector = 4;
inline constexpr int64_t kMaxUnrolledVectors = 8;

// Vectorises the innermost of `loops`, and returns the loops that are left outside it.
Names VectorizeInnermost(Planner& p, const std::string& stage, Names loops);

// Schedules a kernel whose only stage, apart from any checks, is `out`.
void ScheduleMap(Planner& p, const std::string& out);

// Vectorises the stages that check indices.
void VectorizeChecks(Planner& p);

// Schedules a scatter. Its updates keep their order, but those along an axis that no index picks
// cannot collide, so they may be the lanes of a vector or go to several threads.
void ScheduleUpdate(Planner& p, const std::string& update);

}  // namespace kiln::compiler
