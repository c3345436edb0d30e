#pragma once

#include <map>
#include <string>
#include <vector>

#include "tools/client/farm.h"
#include "tools/client/request.h"

namespace kiln {

// One distinct kernel of a fleet.
struct TuningTask {
  std::string workload;  // A schema::Workload, with the sizes at which it does the most work.
  std::string name;      // Of the kernel, and the nodes of its first launch.
  double guess = 0;      // The seconds of one launch, from its arithmetic and its traffic.
  // By the number of a request. A launch at other sizes counts in proportion to its work.
  std::map<size_t, double> launches;
};

struct TuningTasks {
  std::vector<TuningTask> tasks;
  std::map<size_t, Error> failures;  // By the number of a request.
};

// Plans each model. An open dimension has the size that the request's test settings give it.
TuningTasks TasksOf(const std::vector<Request>& requests, int threads, const Farm& farm);

}  // namespace kiln
