#pragma once

#include <chrono>
#include <mutex>
#include <stop_token>
#include <string>
#include <vector>

#include "artifacts/remote/aws_credentials.h"
#include "protocol/schema/farm.capnp.h"

namespace kiln::artifacts {

// How to reach the server of a remote cache. For S3 that changes, as credentials are renewed and
// the bucket's region is learnt. All the threads that talk to the server share one of these.
class RemoteServer {
 public:
  struct Access {
    std::string url;
    std::string region;          // Empty unless the server is S3.
    AwsCredentials credentials;  // Other servers have only its `user`, which is NAME:PASSWORD.
  };

  explicit RemoteServer(schema::RemoteCache::Reader settings);

  const std::vector<std::string>& headers() const { return headers_; }
  const std::string& certificates() const { return certificates_; }

  // Returns what a request needs, after renewing credentials that are due. Throws a transient error
  // if their source has failed, or if they have expired and cannot be renewed here.
  Access Current(const std::stop_token& stop);
  // Renews credentials that the server has refused. Returns whether there are others to try now.
  bool Replace(const AwsCredentials& refused, const std::stop_token& stop);
  // Sends later requests to this region of S3.
  void MoveTo(const std::string& region);

 private:
  Access Snapshot() const;
  // The caller must hold `renewing_`.
  void Renew(const std::stop_token& stop);

  const std::vector<std::string> headers_;
  const std::string certificates_;
  // Whether the settings come from an environment like this process's. With any other, renewing
  // here would give another identity.
  const bool renewable_;

  std::mutex renewing_;
  std::chrono::steady_clock::time_point next_replacement_;  // Guarded by `renewing_`.
  mutable std::mutex mutex_;
  Access access_;
};

}  // namespace kiln::artifacts
