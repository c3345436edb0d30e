#pragma once

// From flags, files and the environment to keys and a remote cache. Errors are UsageErrors.

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "protocol/signing.h"

namespace kiln {

struct RemoteArguments {
  std::string url;
  std::vector<std::filesystem::path> trusted;
  std::filesystem::path signing_key;
  bool write = false;
  std::vector<std::string> headers;
  std::filesystem::path certificates;
};

// A schema::RemoteCache, or nothing if there is no URL.
std::string RemoteSettingsOf(const RemoteArguments& arguments);

TrustedKeys TrustedKeysOf(const std::vector<std::filesystem::path>& files);
// Nothing if there is no file.
std::optional<SigningKey> SigningKeyOf(const std::filesystem::path& file);

}  // namespace kiln
