#pragma once

#include <string>

namespace kiln {

// All but the region may be empty.
struct AwsSettings {
  std::string region;
  std::string endpoint;
  std::string certificates;
  std::string access_key;
  std::string secret_key;
  std::string token;
};

// From AWS's variables, and else from the profile in its two files. Nothing is asked of the
// network. Throws an invalid-input error.
AwsSettings ReadAwsSettings();

}  // namespace kiln
