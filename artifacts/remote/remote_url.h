#pragma once

#include <cstdint>
#include <string>
#include <string_view>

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

// Returns the text with all but letters, digits and -._~ escaped, as S3 signs it.
std::string UrlEscaped(std::string_view text);

// Returns the URL of BUCKET/PREFIX at `endpoint`, or in Amazon's `region` if the endpoint is empty.
std::string BucketUrl(const std::string& endpoint, const std::string& region,
                      const std::string& path);
// Returns the URL of the same bucket in another region. Only Amazon's own URLs depend on that.
std::string UrlInRegion(const std::string& url, const std::string& from, const std::string& to);

enum class Redirect : uint8_t {
  kToSameServer,   // To the same host and port, or from HTTP to HTTPS on the same host.
  kToOtherServer,  // Credentials must not follow it.
  kRefused,        // From HTTPS to HTTP, to another protocol, or malformed.
};

// Both URLs are absolute.
Redirect KindOfRedirect(const std::string& from, const std::string& to);

}  // namespace kiln::artifacts
