#pragma once

// Builds that the farm keeps, so that they outlive their client.

#include <functional>
#include <string>
#include <vector>

#include "tools/client/farm.h"
#include "tools/client/request.h"

namespace kiln {

struct Submitted {
  std::string id;
  size_t models = 0;
  uint64_t weight_bytes = 0;
  uint64_t bytes_sent = 0;
  std::vector<Error> unreadable;  // These count as failures of the build.
  std::vector<std::string> unused_names;
};

// Returns when the build is on the coordinator's disk. Each request's bundle must be a relative
// path. `progressed` gets the number of models that have gone.
Submitted Submit(const std::vector<Request>& requests, const BuildOptions& options, Farm& farm,
                 const std::function<void(size_t)>& progressed);

// Makes a build of the failures of a finished one, from what the farm has kept of them.
Submitted SubmitFailuresAgain(const std::string& id, const BuildOptions& options, Farm& farm);

// Those of the requests that failed in a finished build.
std::vector<Request> OnlyFailed(std::vector<Request> requests, const std::string& id, Farm& farm);

}  // namespace kiln
