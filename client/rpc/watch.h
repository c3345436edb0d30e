#pragma once

#include <functional>
#include <string>

#include "client/rpc/farm.h"

namespace kiln::client {

// A cursor in the stream of a build's results. Its calls throw UnknownBuild if the farm does not
// know the build.
class Watch {
 public:
  Watch(Farm& farm, std::string id) : farm_(farm), id_(std::move(id)) {}

  // Returns a Progress with results that are new since the last call. After the coordinator
  // restarts, all results come again.
  Farm::Answer Next();
  // Calls Next until no results are left, passes each result to `visit`, and returns the last
  // Progress.
  Farm::Answer CatchUp(const std::function<void(schema::ModelResult::Reader)>& visit);

 private:
  Farm& farm_;
  std::string id_;
  uint64_t epoch_ = 0;
  uint64_t cursor_ = 0;
};

}  // namespace kiln::client
