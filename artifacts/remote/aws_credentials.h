#pragma once

#include <string>

#include "base/system.h"
#include "protocol/schema/farm.capnp.h"

namespace kiln::artifacts {

// The credentials that sign requests to S3, or the reason why there are none.
struct AwsCredentials {
  static AwsCredentials From(schema::RemoteCache::Reader in);
  void Write(schema::RemoteCache::Builder out) const;

  bool has_expired() const { return expires != WallTime::zero() && expires <= WallClock(); }

  std::string user;  // KEY:SECRET, or empty for anonymous access.
  std::string token;
  std::string error;
  WallTime expires{};  // Zero if that is unknown.
  WallTime renew{};
};

}  // namespace kiln::artifacts
