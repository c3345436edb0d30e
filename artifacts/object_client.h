#pragma once

#include <chrono>
#include <memory>
#include <optional>
#include <stop_token>
#include <string>

#include "protocol/farm.capnp.h"

namespace kiln {

// Reads and writes the objects under one URL, over HTTP or S3. It keeps its connection open, and
// belongs to one thread. Failures are transient errors, which hold no secret.
class ObjectClient {
 public:
  // A request fails after `patience`, or within a second of `stop`.
  ObjectClient(schema::RemoteCache::Reader settings, std::chrono::milliseconds patience,
               std::stop_token stop);
  ~ObjectClient();

  // Nothing if there is no such object. Of one that is longer than `limit`, only the start.
  std::optional<std::string> Get(const std::string& path, size_t limit);
  bool Has(const std::string& path);
  void Put(const std::string& path, std::string_view bytes);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace kiln
