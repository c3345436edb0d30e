#pragma once

#include <map>
#include <string>
#include <vector>

#include "client/build/request.h"
#include "client/rpc/farm.h"

namespace kiln::client {

// One distinct kernel of a fleet, to be tuned.
struct TuningTask {
  // A serialised schema::Workload, with the sizes at which the kernel does the most work.
  std::string workload;
  std::string name;  // The kernel's name, and the ONNX nodes of its first launch.
  double guess = 0;  // The seconds of one launch, estimated from its arithmetic and memory traffic.
  // How often each model launches it, by the index of the request. A launch at other sizes counts
  // in proportion to its work.
  std::map<size_t, double> launches;
};

struct TuningTasks {
  std::vector<TuningTask> tasks;
  // Why models could not be planned, by the index of the request.
  std::map<size_t, Error> failures;
};

// Plans each model in this process, and returns their distinct kernels. Each open dimension takes
// its size from the request's test settings, and a model fails if one has none.
TuningTasks TasksOf(const std::vector<Request>& requests, int threads, const Farm& farm);

}  // namespace kiln::client
