#pragma once

#include <cstdint>
#include <string>

#include "base/digest.h"

namespace kiln::artifacts {

// Where credentials come from, in the order in which AWS's library looks for them.
enum class AwsSource : uint8_t {
  kVariables,
  kProfileRole,
  kProfile,  // Its keys, or its credential_process.
  kSingleSignOn,
  kWebIdentity,
  kContainer,
  kInstance,  // Only this source may have nothing to give, without that being a failure.
  kNone,
};

// What AWS's environment variables and files say. The endpoints and certificates may be empty.
struct AwsSettings {
  std::string profile;
  std::string region;
  std::string s3_endpoint;
  std::string sts_endpoint;
  std::string certificates;
  AwsSource source = AwsSource::kNone;
};

// Reads the variables, and falls back on the profile in AWS's config and credentials files. It
// makes no network request. Throws an invalid-input error if the settings are malformed or
// incomplete.
AwsSettings ReadAwsSettings();

// Returns a digest of this process's user and of the variables that choose its credentials.
// Processes with the same digest get their credentials from the same source.
Digest AwsEnvironment();

}  // namespace kiln::artifacts
