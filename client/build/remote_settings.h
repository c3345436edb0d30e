#pragma once

// Builds the settings of a remote cache, and reads signing keys, from flags, files and the
// environment. Failures are thrown as invalid-input errors.

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "protocol/signing/signing.h"

namespace kiln::client {

struct RemoteArguments {
  std::string url;
  std::vector<std::filesystem::path> trusted;
  std::filesystem::path signing_key;
  bool write = false;
  std::vector<std::string> headers;
  std::filesystem::path certificates;
};

// Returns a serialised schema::RemoteCache, or an empty string if there is no URL. For S3 it
// fetches credentials. If that fails, the settings hold the reason and nothing is thrown.
std::string RemoteSettingsOf(const RemoteArguments& arguments);

// Does the same for the bucket of a farm's blobs.
std::string BucketSettingsOf(const std::string& url);

// Returns all the public keys in the files.
protocol::TrustedKeys ReadTrustedKeys(const std::vector<std::filesystem::path>& files);
// Returns nothing if the path is empty.
std::optional<protocol::SigningKey> ReadSigningKey(const std::filesystem::path& file);

}  // namespace kiln::client
