#pragma once

#include <string>

#include "protocol/http/http_connection.h"

namespace kiln::artifacts {

// What S3 says about a request that failed. The fields are plain words, so they are safe to show
// and to put into a host's name. They are empty if the answer has no such thing.
struct S3Error {
  std::string code;    // Such as NoSuchBucket.
  std::string region;  // The region that the bucket is in.
};

// The rest of the answer is left out, because it may repeat the request's token.
S3Error S3ErrorOf(const protocol::HttpAnswer& answer);

}  // namespace kiln::artifacts
