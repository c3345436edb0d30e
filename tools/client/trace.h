#pragma once

#include <map>
#include <string>
#include <tuple>

#include "protocol/farm.capnp.h"

namespace kiln {

// The tries of a build's jobs, each once, however many models shared it.
class Trace {
 public:
  void Add(schema::ModelResult::Reader result);
  // In the Trace Event Format, which Perfetto opens. Each worker has a track.
  std::string Json() const;

 private:
  struct Try {
    schema::JobKind kind;
    std::string model;
    int64_t duration;
    std::string failure;
  };

  // By worker, start and key.
  std::map<std::tuple<std::string, int64_t, std::string>, Try> tries_;
};

}  // namespace kiln
