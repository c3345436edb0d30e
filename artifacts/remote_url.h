#pragma once

#include <string>

namespace kiln {

struct RemoteUrl {
  std::string url;   // Without the user, the password and a slash at its end.
  std::string user;  // NAME:PASSWORD, or empty.
};

// `base` is an http or https URL with no query. `path` is any text, which is escaped and added to
// it. Throws an invalid-input error, which does not quote the URL.
RemoteUrl ParseRemoteUrl(const std::string& base, const std::string& path = "");

}  // namespace kiln
