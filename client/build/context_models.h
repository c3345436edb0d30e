#pragma once

#include <vector>

#include "client/build/request.h"
#include "client/build/result_collector.h"

namespace kiln::client {

// Like CompileAll, but writes an EPContext model where each request's bundle would go, with the
// bundles of its parts beside it. What Kiln refuses stays in that model, for ONNX Runtime to run.
Report CompileContextModels(const std::vector<Request>& requests, const BuildOptions& options,
                            Farm& farm, BuildObserver& observer);

}  // namespace kiln::client
