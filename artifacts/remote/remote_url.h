#pragma once

#include <string>

namespace kiln::artifacts {

// The URL of a remote cache, with its credentials split off.
struct RemoteUrl {
  std::string url;   // Without credentials or a trailing slash.
  std::string user;  // NAME:PASSWORD, or empty.
};

// Parses `base`, which must be an http or https URL with no query or fragment, and appends `path`,
// which may be any text and is escaped. Throws an invalid-input error for a bad URL. The message
// does not quote the URL, which may hold a password.
RemoteUrl ParseRemoteUrl(const std::string& base, const std::string& path = "");

}  // namespace kiln::artifacts
