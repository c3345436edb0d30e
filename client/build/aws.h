#pragma once

#include <string>

namespace kiln::client {

// What is needed to reach S3. Every field but the region may be empty.
struct AwsSettings {
  std::string region;
  std::string endpoint;
  std::string certificates;
  std::string access_key;
  std::string secret_key;
  std::string token;
};

// Reads AWS's environment variables, and falls back on the profile in its config and credentials
// files. It makes no network request. Throws an invalid-input error if the settings are malformed
// or incomplete.
AwsSettings ReadAwsSettings();

}  // namespace kiln::client
