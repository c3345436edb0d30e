#pragma once

#include <filesystem>
#include <string>

#include "client/build/result_collector.h"

namespace kiln::client {

// Waits for a kept build, and writes each bundle as soon as it is ready. `output` is a folder, the
// path of the only bundle if it ends in .kiln, or empty to write none. `shared_weights` is as in
// BuildOptions. Throws if the build cannot be found or is not kept. If the farm fails later, the
// models that have not been delivered fail with its transient error.
Report WaitFor(const std::string& id, const std::filesystem::path& output,
               const std::filesystem::path& shared_weights, Farm& farm, BuildObserver& observer);

}  // namespace kiln::client
