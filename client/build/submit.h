#pragma once

// Submits builds that the farm keeps, so that they outlive their client.

#include <functional>
#include <string>
#include <vector>

#include "client/build/request.h"
#include "client/rpc/farm.h"

namespace kiln::client {

struct Submitted {
  std::string id;
  size_t models = 0;
  uint64_t weight_bytes = 0;
  uint64_t bytes_sent = 0;  // The size of the weights that the farm did not have yet.
  // The errors of the models that could not be read. They count as failures of the build.
  std::vector<Error> unreadable;
  std::vector<std::string> unused_names;  // As in Report.
};

// Uploads the models with their weights, and returns when the build is on the coordinator's disk.
// Each request's bundle must be a relative path. `progressed` is called with the number of models
// sent so far.
Submitted Submit(const std::vector<Request>& requests, const BuildOptions& options, Farm& farm,
                 const std::function<void(size_t)>& progressed);

// Submits a new build of the models that failed in the build `id`, from the jobs and weights that
// the farm has kept. Throws an invalid-input error if that build has not ended or has no failures.
Submitted SubmitFailuresAgain(const std::string& id, const BuildOptions& options, Farm& farm);

// Returns those of the requests that failed in the build `id`, matched by name and target. Throws
// an invalid-input error if that build has not ended, or if none of them failed in it.
std::vector<Request> OnlyFailed(std::vector<Request> requests, const std::string& id, Farm& farm);

}  // namespace kiln::client
