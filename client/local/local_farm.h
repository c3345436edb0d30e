#pragma once

// Connects a command to its farm, which is either a remote one or one that runs on this machine.

#include <filesystem>

#include "client/rpc/farm.h"

namespace kiln::client {

// Returns the folder `kiln` under the XDG cache folder. Throws a transient error if neither
// XDG_CACHE_HOME nor HOME gives one.
std::filesystem::path DefaultStore();
// Returns whether a store has been made in this folder.
bool HasStore(const std::filesystem::path& folder);

// Connects to the farm at the settings' endpoint. If there is none, it joins the farm of all the
// commands on this machine that use the same store. Whichever of those holds the store's lock runs
// the coordinator, and another takes over when it exits. Each brings its own workers. Failures are
// thrown as transient errors.
Farm Connect(FarmSettings settings);

}  // namespace kiln::client
