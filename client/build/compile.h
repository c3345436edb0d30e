#pragma once

#include <vector>

#include "client/build/request.h"
#include "client/build/result_collector.h"

namespace kiln::client {

// Compiles every request on the farm and writes its bundle. The weights never leave this process,
// and the build does not outlive it. A model that fails never stops the others; its error is in the
// report. If the farm fails, every unfinished model fails with the farm's transient error.
Report CompileAll(const std::vector<Request>& requests, const BuildOptions& options, Farm& farm,
                  BuildObserver& observer);

}  // namespace kiln::client
