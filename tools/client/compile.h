#pragma once

#include <vector>

#include "tools/client/delivery.h"
#include "tools/client/request.h"

namespace kiln {

// Compiles every request and writes its bundle. The weights never leave this process, and the build
// ends with it. A model that fails never stops the others. If the farm fails, all that are
// unfinished fail with its transient error.
Report CompileAll(const std::vector<Request>& requests, const BuildOptions& options, Farm& farm,
                  BuildObserver& observer);

}  // namespace kiln
