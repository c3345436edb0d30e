#pragma once

#include <filesystem>
#include <string>

#include "tools/client/delivery.h"

namespace kiln {

// Waits for a kept build, and writes each bundle as it is ready. `output` is a folder, the one
// bundle if it ends in .kiln, or empty for none. Throws if the build cannot be seen at all. If the
// farm fails later, the models that are not delivered fail with its transient error.
Report WaitFor(const std::string& id, const std::filesystem::path& output, Farm& farm,
               BuildObserver& observer);

}  // namespace kiln
