#pragma once

#include <chrono>
#include <memory>
#include <optional>
#include <stop_token>
#include <string>

#include "protocol/schema/farm.capnp.h"

namespace kiln::artifacts {

// Reads and writes the objects under one URL, over HTTP or S3. It keeps its connection open, and
// belongs to one thread. Failures are transient errors, which hold no secret.
class ObjectClient {
 public:
  // A request fails after `timeout`, or within a second of a stop request on `stop`.
  ObjectClient(schema::RemoteCache::Reader settings, std::chrono::milliseconds timeout,
               std::stop_token stop);
  ~ObjectClient();

  // Returns the object's bytes, or nothing if there is no such object. The download stops soon
  // after `limit` bytes, so a longer object may be truncated.
  std::optional<std::string> Get(const std::string& path, size_t limit);
  bool Has(const std::string& path);
  void Put(const std::string& path, std::string_view bytes);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace kiln::artifacts
