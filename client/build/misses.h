#pragma once

#include <vector>

#include "client/build/explain.h"
#include "client/report/report.h"

namespace kiln::client {

// Sets each group's `since` to say whether the build behind the report `old` had its kernel and, if
// not, what has changed: the graph, target, options, schedule or compiler. Returns the number of
// distinct kernels that it did not have. Throws an invalid-input error if the report has no
// matching model that compiled.
int64_t ExplainMisses(const Request& request, const Report& old,
                      std::vector<ExplainedGroup>& groups);

}  // namespace kiln::client
