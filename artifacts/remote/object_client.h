#pragma once

#include <chrono>
#include <memory>
#include <optional>
#include <stop_token>
#include <string>

#include "artifacts/remote/remote_server.h"
#include "base/error.h"
#include "protocol/http/http_connection.h"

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
  // more than that. A stop request on `stop` ends a request within a second. `stall` is as
  // for an HttpConnection.
  ObjectClient(std::shared_ptr<RemoteServer> server, std::chrono::milliseconds timeout,
               std::stop_token stop, std::chrono::seconds stall = {});

  // Returns the object's bytes, or nothing if there is no such object. The download stops soon
  // after `limit` bytes, so a longer object may be truncated.
  std::optional<std::string> Get(const std::string& path, size_t limit);
  bool Has(const std::string& path);
  void Put(const std::string& path, std::string_view bytes);
  void Remove(const std::string& path);
  // Returns the answer to a GET of the bucket itself with this query. `depth` is the number of the
  // parts of the server's URL that are below the bucket.
  std::string Query(const std::string& query, size_t depth, size_t limit);

 private:
  // Returns the body of the answer, or nothing if a read finds no such object.
  std::optional<std::string> Perform(const std::string& path, const protocol::HttpRequest& request,
                                     size_t up = 0);
  protocol::HttpAnswer SendAndFollow(const RemoteServer::Access& access, std::string url,
                                     const protocol::HttpRequest& request);

  std::shared_ptr<RemoteServer> server_;
  std::chrono::milliseconds timeout_;
  std::stop_token stop_;
  protocol::HttpConnection connection_;
};

}  // namespace kiln::artifacts
