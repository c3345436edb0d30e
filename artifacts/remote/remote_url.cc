#include "artifacts/remote/remote_url.h"

#include <curl/curl.h>

#include <memory>
#include <ranges>

#include "base/error.h"

namespace kiln::artifacts {

RemoteUrl ParseRemoteUrl(const std::string& base, const std::string& path) {
  using Text = std::unique_ptr<char, decltype(&curl_free)>;
  const std::unique_ptr<CURLU, decltype(&curl_url_cleanup)> url(curl_url(), curl_url_cleanup);
  const auto set = [&](CURLUPart part, const char* text) {
    const CURLUcode code = curl_url_set(url.get(), part, text, 0);
    Require(code == CURLUE_OK, "the URL is malformed: ", curl_url_strerror(code));
  };
  const auto get = [&](CURLUPart part, unsigned flags = 0) -> std::string {
    char* text = nullptr;
    if (curl_url_get(url.get(), part, &text, flags) != CURLUE_OK) return "";
    return Text(text, curl_free).get();
  };
  Require(base.starts_with("http://") || base.starts_with("https://"),
          "the URL must start with http://, https:// or s3://");
  set(CURLUPART_URL, base.c_str());
  Require(get(CURLUPART_QUERY).empty() && get(CURLUPART_FRAGMENT).empty(),
          "the URL must have no ? or #");
  RemoteUrl parsed;
  if (const std::string user = get(CURLUPART_USER, CURLU_URLDECODE); !user.empty())
    parsed.user = Cat(user, ":", get(CURLUPART_PASSWORD, CURLU_URLDECODE));
  set(CURLUPART_USER, nullptr);
  set(CURLUPART_PASSWORD, nullptr);
  parsed.url = get(CURLUPART_URL);
  parsed.url.erase(parsed.url.find_last_not_of('/') + 1);
  // S3 signs a path with all but letters, digits and -._~ escaped, so it must be sent that way.
  for (const auto part : std::views::split(path, '/')) {
    if (part.empty()) continue;
    const Text escaped(curl_easy_escape(nullptr, &part.front(), static_cast<int>(part.size())),
                       curl_free);
    parsed.url += Cat("/", escaped.get());
  }
  return parsed;
}

}  // namespace kiln::artifacts
