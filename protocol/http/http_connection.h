#pragma once

#include <chrono>
#include <cstdint>
#include <memory>
#include <stop_token>
#include <string>
#include <string_view>
#include <vector>

namespace kiln::protocol {

struct HttpRequest {
  enum class Method : uint8_t { kGet, kHead, kPut, kDelete };

  Method method = Method::kGet;
  std::string_view body;
  size_t limit = 0;  // The download stops soon after this many bytes.
};

// What a request tells the server about its sender. The default tells nothing.
struct HttpIdentity {
  std::vector<std::string> headers;
  std::string user;       // NAME:PASSWORD, or an access key and its secret.
  std::string s3_region;  // If not empty, `user` signs the request and is not sent.
  bool use_netrc = false;
};

struct HttpAnswer {
  int64_t status = 0;   // Zero if the connection was refused or broken.
  std::string failure;  // Why it was.
  std::string body;
  std::string location;       // The absolute URL of a redirect.
  std::string bucket_region;  // The header x-amz-bucket-region.
  std::chrono::seconds retry_after{};
};

// Sends single requests with libcurl, and keeps its connections open. It neither retries nor
// follows redirects, and belongs to one thread.
class HttpConnection {
 public:
  // A request fails after `timeout`, or within a second of a stop request on `stop`. Unless `stall`
  // is zero, it also fails when nothing has moved for that long, or connecting takes half as long.
  HttpConnection(const std::string& certificates, std::chrono::milliseconds timeout,
                 std::stop_token stop, std::chrono::seconds stall = {});
  ~HttpConnection();

  // Throws a transient error for a failure that is not worth trying again at once, such as a
  // timeout, an unknown host or a bad certificate.
  HttpAnswer Send(const std::string& url, const HttpRequest& request, const HttpIdentity& identity);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

// Returns the path of the system's CA bundle, or an empty string if none is found. The libraries'
// own default is a file of the toolchain, which an installed Kiln does not have.
std::string SystemCertificates();

}  // namespace kiln::protocol
