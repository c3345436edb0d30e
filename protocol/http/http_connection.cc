#include "protocol/http/http_connection.h"

#include <curl/curl.h>

#include <algorithm>
#include <array>
#include <filesystem>

#include "base/error.h"

namespace kiln::protocol {
namespace {

// These mean that the connection was refused, reset or closed early.
constexpr std::array kBrokenConnection = {
    CURLE_COULDNT_CONNECT, CURLE_SSL_CONNECT_ERROR, CURLE_SEND_ERROR, CURLE_RECV_ERROR,
    CURLE_GOT_NOTHING,     CURLE_PARTIAL_FILE,      CURLE_HTTP2,      CURLE_HTTP2_STREAM};

struct Body {
  size_t limit = 0;
  std::string bytes;
};

size_t Collect(const char* data, size_t /*one*/, size_t size, void* context) {
  Body& body = *static_cast<Body*>(context);
  body.bytes.append(data, size);
  return body.bytes.size() > body.limit ? CURL_WRITEFUNC_ERROR : size;
}

int Interrupt(void* stop, curl_off_t /*unused*/, curl_off_t /*unused*/, curl_off_t /*unused*/,
              curl_off_t /*unused*/) {
  return static_cast<std::stop_token*>(stop)->stop_requested() ? 1 : 0;
}

}  // namespace

struct HttpConnection::State {
  template <typename Value>
  void Set(CURLoption option, Value value) const {
    if (const CURLcode code = curl_easy_setopt(curl.get(), option, value); code != CURLE_OK)
      throw Transient("libcurl refused a setting: ", curl_easy_strerror(code));
  }

  // Clears every setting of the last request, so that none of its credentials can stay. The
  // connections stay open.
  void Reset() {
    curl_easy_reset(curl.get());
    headers.reset();
    error[0] = '\0';
    Set(CURLOPT_PROTOCOLS_STR, "http,https");
    Set(CURLOPT_NOSIGNAL, 1L);
    Set(CURLOPT_TIMEOUT_MS, timeout.count());
    if (stall.count() > 0) {
      Set(CURLOPT_CONNECTTIMEOUT, stall.count() / 2);
      Set(CURLOPT_LOW_SPEED_LIMIT, 1L);
      Set(CURLOPT_LOW_SPEED_TIME, stall.count());
    }
    Set(CURLOPT_ERRORBUFFER, error.data());
    Set(CURLOPT_WRITEFUNCTION, Collect);
    Set(CURLOPT_XFERINFOFUNCTION, Interrupt);
    Set(CURLOPT_XFERINFODATA, &stop);
    Set(CURLOPT_NOPROGRESS, 0L);
    if (!certificates.empty()) Set(CURLOPT_CAINFO, certificates.c_str());
  }

  void SetMethod(const HttpRequest& request) const {
    if (request.method == HttpRequest::Method::kHead) Set(CURLOPT_NOBODY, 1L);
    if (request.method == HttpRequest::Method::kDelete) Set(CURLOPT_CUSTOMREQUEST, "DELETE");
    if (request.method != HttpRequest::Method::kPut) return;
    Set(CURLOPT_CUSTOMREQUEST, "PUT");
    Set(CURLOPT_POSTFIELDSIZE_LARGE, static_cast<curl_off_t>(request.body.size()));
    // NOLINTNEXTLINE(bugprone-suspicious-stringview-data-usage)
    Set(CURLOPT_POSTFIELDS, request.body.data());
  }

  void SetIdentity(const HttpIdentity& identity) {
    const auto add_header = [&](const char* line) {
      headers.reset(curl_slist_append(headers.release(), line));
    };
    add_header("Content-Type: application/octet-stream");
    for (const std::string& line : identity.headers) add_header(line.c_str());
    Set(CURLOPT_HTTPHEADER, headers.get());
    if (identity.use_netrc) Set(CURLOPT_NETRC, int64_t{CURL_NETRC_OPTIONAL});
    if (identity.user.empty()) return;
    Set(CURLOPT_USERPWD, identity.user.c_str());
    if (!identity.s3_region.empty())
      Set(CURLOPT_AWS_SIGV4, Cat("aws:amz:", identity.s3_region, ":s3").c_str());
  }

  HttpAnswer AnswerWith(std::string body) const {
    HttpAnswer answer{.body = std::move(body)};
    curl_easy_getinfo(curl.get(), CURLINFO_RESPONSE_CODE, &answer.status);
    curl_off_t seconds = 0;
    curl_easy_getinfo(curl.get(), CURLINFO_RETRY_AFTER, &seconds);
    answer.retry_after = std::chrono::seconds(seconds);
    char* location = nullptr;
    curl_easy_getinfo(curl.get(), CURLINFO_REDIRECT_URL, &location);
    if (location != nullptr) answer.location = location;
    if (curl_header* header = nullptr; curl_easy_header(curl.get(), "x-amz-bucket-region", 0,
                                                        CURLH_HEADER, -1, &header) == CURLHE_OK)
      answer.bucket_region = header->value;
    return answer;
  }

  std::string certificates;
  std::chrono::milliseconds timeout;
  std::stop_token stop;
  std::chrono::seconds stall;
  std::array<char, CURL_ERROR_SIZE> error{};
  std::unique_ptr<curl_slist, decltype(&curl_slist_free_all)> headers{nullptr, curl_slist_free_all};
  std::unique_ptr<CURL, decltype(&curl_easy_cleanup)> curl{nullptr, curl_easy_cleanup};
};

HttpConnection::HttpConnection(const std::string& certificates, std::chrono::milliseconds timeout,
                               std::stop_token stop, std::chrono::seconds stall)
    : state_(std::make_unique<State>(certificates, timeout, std::move(stop), stall)) {
  static const bool started = curl_global_init(CURL_GLOBAL_DEFAULT) == CURLE_OK;
  if (started) state_->curl.reset(curl_easy_init());
  if (!state_->curl) throw Transient("libcurl cannot start");
}

HttpConnection::~HttpConnection() = default;

HttpAnswer HttpConnection::Send(const std::string& url, const HttpRequest& request,
                                const HttpIdentity& identity) {
  State& state = *state_;
  // Even when little is wanted, there is room for a page that describes an error.
  Body body{std::max<size_t>(request.limit, CURL_MAX_WRITE_SIZE)};
  state.Reset();
  state.Set(CURLOPT_URL, url.c_str());
  state.Set(CURLOPT_WRITEDATA, &body);
  state.SetMethod(request);
  state.SetIdentity(identity);
  const CURLcode code = curl_easy_perform(state.curl.get());
  if (code == CURLE_OK || body.bytes.size() > body.limit)
    return state.AnswerWith(std::move(body.bytes));
  const std::string failure =
      state.error[0] == '\0' ? curl_easy_strerror(code) : state.error.data();
  if (std::ranges::count(kBrokenConnection, code) == 0) throw Transient(failure);
  return {.failure = failure};
}

std::string SystemCertificates() {
  for (const char* file : {"/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt",
                           "/etc/ssl/ca-bundle.pem"}) {
    if (std::filesystem::exists(file)) return file;
  }
  return "";
}

}  // namespace kiln::protocol
