#pragma once

// Inspects and stops builds. Each function that takes an id throws UnknownBuild if the farm does
// not know it.

#include <nlohmann/json_fwd.hpp>
#include <string>

#include "client/report/trace.h"
#include "client/rpc/farm.h"

namespace kiln::client {

// Returns the builds that the caller may see, and the workers, with the fields of
// docs/dashboard.md.
nlohmann::ordered_json StatusOfFarm(Farm& farm);
// Returns the status of one build, with a list of the models that have failed.
nlohmann::ordered_json StatusOfBuild(const std::string& id, Farm& farm);
// Returns why the build cannot make progress, or an empty string if it can.
std::string ObstacleOf(const std::string& id, Farm& farm);
// Returns a trace of the jobs of the models that have ended so far.
Trace TraceOf(const std::string& id, Farm& farm);

// Stops a build. The models that are done stay.
void CancelBuild(const std::string& id, Farm& farm);
// Stops a build and drops it, so that its weights can be collected.
void ForgetBuild(const std::string& id, Farm& farm);

}  // namespace kiln::client
