#pragma once

#include <map>
#include <string>
#include <tuple>

#include "protocol/schema/farm.capnp.h"

namespace kiln::client {

// Collects the tries of a build's jobs. Each appears once, however many models shared it.
class Trace {
 public:
  void Add(schema::ModelResult::Reader result);
  // Returns the trace in the Trace Event Format, which Perfetto opens. Each worker has a track.
  std::string Json() const;

 private:
  struct Try {
    schema::JobKind kind;
    std::string model;
    int64_t duration;
    std::string failure;
  };

  // Keyed by the worker, the start time and the job's key.
  std::map<std::tuple<std::string, int64_t, std::string>, Try> tries_;
};

}  // namespace kiln::client
