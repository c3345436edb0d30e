#pragma once

#include <chrono>
#include <memory>
#include <optional>
#include <stop_token>
#include <string>

#include "artifacts/remote/http_connection.h"
#include "artifacts/remote/remote_server.h"
#include "base/error.h"

namespace kiln::artifacts {

// The transient error after the last try of a request. `delay` is the server's Retry-After, or
// zero.
struct RetryLater : Error {
  RetryLater(const Error& error, std::chrono::seconds asked) : Error(error), delay(asked) {}

  std::chrono::seconds delay;
};

// Reads and writes the objects under one URL, over HTTP or S3. It follows redirects, and tries a
// request again after a failure that may pass. It belongs to one thread. Failures are transient
// errors, which hold no secret.
class ObjectClient {
 public:
  // Each try fails after `timeout`, and the pauses between the tries of one request add up to no
  // more than that. A stop request on `stop` ends a request within a second.
  ObjectClient(std::shared_ptr<RemoteServer> server, std::chrono::milliseconds timeout,
               std::stop_token stop);

  // Returns the object's bytes, or nothing if there is no such object. The download stops soon
  // after `limit` bytes, so a longer object may be truncated.
  std::optional<std::string> Get(const std::string& path, size_t limit);
  bool Has(const std::string& path);
  void Put(const std::string& path, std::string_view bytes);

 private:
  // Returns the body of the answer, or nothing if a read finds no such object.
  std::optional<std::string> Perform(const std::string& path, const HttpRequest& request);
  HttpAnswer SendAndFollow(const RemoteServer::Access& access, const std::string& path,
                           const HttpRequest& request);

  std::shared_ptr<RemoteServer> server_;
  std::chrono::milliseconds timeout_;
  std::stop_token stop_;
  HttpConnection connection_;
};

}  // namespace kiln::artifacts
