#include "artifacts/remote/remote_url.h"

#include <curl/curl.h>

#include <algorithm>
#include <memory>
#include <ranges>

#include "base/error.h"
#include "protocol/schema/wire.h"

namespace kiln::artifacts {
namespace {

using CurlText = std::unique_ptr<char, decltype(&curl_free)>;

class Url {
 public:
  CURLUcode Set(CURLUPart part, const char* text) {
    return curl_url_set(url_.get(), part, text, 0);
  }

  // Returns an empty string if the URL has no such part.
  std::string Get(CURLUPart part, unsigned flags = 0) const {
    char* text = nullptr;
    if (curl_url_get(url_.get(), part, &text, flags) != CURLUE_OK) return "";
    return CurlText(text, curl_free).get();
  }

 private:
  std::unique_ptr<CURLU, decltype(&curl_url_cleanup)> url_{curl_url(), curl_url_cleanup};
};

std::string AmazonHost(const std::string& region) {
  return Cat("s3.", region, ".amazonaws.com", region.starts_with("cn-") ? ".cn" : "");
}

}  // namespace

std::string UrlEscaped(std::string_view text) {
  if (text.empty()) return "";
  return CurlText(curl_easy_escape(nullptr, &text.front(), static_cast<int>(text.size())),
                  curl_free)
      .get();
}

RemoteUrl ParseRemoteUrl(const std::string& base, const std::string& path) {
  Require(base.starts_with("http://") || base.starts_with("https://"),
          "the URL must start with http://, https:// or s3://");
  Url url;
  const CURLUcode code = url.Set(CURLUPART_URL, base.c_str());
  Require(code == CURLUE_OK, "the URL is malformed: ", curl_url_strerror(code));
  Require(url.Get(CURLUPART_QUERY).empty() && url.Get(CURLUPART_FRAGMENT).empty(),
          "the URL must have no ? or #");
  RemoteUrl parsed;
  if (const std::string user = url.Get(CURLUPART_USER, CURLU_URLDECODE); !user.empty())
    parsed.user = Cat(user, ":", url.Get(CURLUPART_PASSWORD, CURLU_URLDECODE));
  url.Set(CURLUPART_USER, nullptr);
  url.Set(CURLUPART_PASSWORD, nullptr);
  parsed.url = url.Get(CURLUPART_URL);
  parsed.url.erase(parsed.url.find_last_not_of('/') + 1);
  for (const auto part : std::views::split(path, '/')) {
    if (!part.empty()) parsed.url += "/" + UrlEscaped({part.begin(), part.end()});
  }
  return parsed;
}

std::string BucketUrl(const std::string& endpoint, const std::string& region,
                      const std::string& path) {
  const std::string bucket = path.substr(0, path.find('/'));
  Require(bucket.find_first_of(":@") == std::string::npos,
          "an s3:// URL has no port or credentials; they come from AWS's variables and files");
  protocol::PlainName(bucket, "a bucket");
  if (!endpoint.empty()) return ParseRemoteUrl(endpoint, path).url;
  // Amazon's wildcard certificate does not cover a bucket with dots in its name, so such a bucket
  // goes in the path.
  if (bucket.find('.') != std::string::npos)
    return ParseRemoteUrl("https://" + AmazonHost(region), path).url;
  return ParseRemoteUrl(Cat("https://", bucket, ".", AmazonHost(region)),
                        path.substr(std::min(path.size(), bucket.size() + 1)))
      .url;
}

std::string UrlInRegion(const std::string& url, const std::string& from, const std::string& to) {
  Url moved;
  moved.Set(CURLUPART_URL, url.c_str());
  const std::string host = moved.Get(CURLUPART_HOST);
  const std::string old_host = AmazonHost(from);
  if (!("." + host).ends_with("." + old_host)) return url;
  moved.Set(CURLUPART_HOST,
            (host.substr(0, host.size() - old_host.size()) + AmazonHost(to)).c_str());
  return ParseRemoteUrl(moved.Get(CURLUPART_URL)).url;
}

Redirect KindOfRedirect(const std::string& from, const std::string& to) {
  Url source;
  Url target;
  source.Set(CURLUPART_URL, from.c_str());
  if (target.Set(CURLUPART_URL, to.c_str()) != CURLUE_OK) return Redirect::kRefused;
  const bool same_scheme = source.Get(CURLUPART_SCHEME) == target.Get(CURLUPART_SCHEME);
  if (!same_scheme && target.Get(CURLUPART_SCHEME) != "https") return Redirect::kRefused;
  const bool same_host =
      curl_strequal(source.Get(CURLUPART_HOST).c_str(), target.Get(CURLUPART_HOST).c_str()) != 0;
  const bool same_port = source.Get(CURLUPART_PORT, CURLU_DEFAULT_PORT) ==
                         target.Get(CURLUPART_PORT, CURLU_DEFAULT_PORT);
  return same_host && (same_port || !same_scheme) ? Redirect::kToSameServer
                                                  : Redirect::kToOtherServer;
}

}  // namespace kiln::artifacts
