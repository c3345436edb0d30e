#pragma once

#include <vector>

#include "tools/client/explain.h"
#include "tools/client/report.h"

namespace kiln {

// Notes in each group whether an earlier build had its kernel, and if not, why: its graph, target,
// options, schedule or compiler. Returns how many distinct kernels it did not have.
int64_t ExplainMisses(const Request& request, const Report& old,
                      std::vector<ExplainedGroup>& groups);

}  // namespace kiln
