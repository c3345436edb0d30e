#pragma once

#include <functional>
#include <string>

#include "tools/client/farm.h"

namespace kiln {

// A place in the stream of a build's results.
class Watch {
 public:
  Watch(Farm& farm, std::string id) : farm_(farm), id_(std::move(id)) {}

  // A Progress with results that are new since the last. After a restart they all come again.
  Farm::Answer Next();
  // Visits all that are new, and returns the last Progress.
  Farm::Answer CatchUp(const std::function<void(schema::ModelResult::Reader)>& visit);

 private:
  Farm& farm_;
  std::string id_;
  uint64_t epoch_ = 0;
  uint64_t cursor_ = 0;
};

}  // namespace kiln
