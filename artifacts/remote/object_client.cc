#include "artifacts/remote/object_client.h"

#include <curl/curl.h>

#include <array>
#include <thread>

#include "base/message.h"

namespace kiln::artifacts {
namespace {

constexpr int64_t kNotFound = 404;
constexpr int64_t kForbidden = 403;
constexpr std::array kPausesBeforeRetries = {
    std::chrono::milliseconds(20), std::chrono::milliseconds(100), std::chrono::milliseconds(300)};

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

struct ObjectClient::State {
  template <typename Value>
  void Set(CURLoption option, Value value) const {
    if (const CURLcode code = curl_easy_setopt(curl.get(), option, value); code != CURLE_OK)
      throw Transient("libcurl refused a setting: ", curl_easy_strerror(code));
  }

  // Performs the request and returns its HTTP status. It retries after a 5xx status, because even a
  // healthy S3 server answers 500 or 503 now and then.
  int64_t Perform(const std::string& path, Body& body) {
    for (const std::chrono::milliseconds pause : kPausesBeforeRetries) {
      if (const int64_t status = PerformOnce(path, body); status / 100 != 5) return status;
      body.bytes.clear();
      std::this_thread::sleep_for(pause);
    }
    return PerformOnce(path, body);
  }

  int64_t PerformOnce(const std::string& path, Body& body) {
    Set(CURLOPT_URL, Cat(url, "/", path).c_str());
    Set(CURLOPT_WRITEDATA, &body);
    error[0] = '\0';
    const CURLcode code = curl_easy_perform(curl.get());
    if (code != CURLE_OK && body.bytes.size() <= body.limit)
      throw Transient(error[0] == '\0' ? curl_easy_strerror(code) : error.data());
    int64_t status = 0;
    curl_easy_getinfo(curl.get(), CURLINFO_RESPONSE_CODE, &status);
    return status;
  }

  std::optional<std::string> Read(const std::string& path, size_t limit, bool head) {
    Set(CURLOPT_CUSTOMREQUEST, static_cast<const char*>(nullptr));
    Set(CURLOPT_HTTPGET, 1L);
    Set(CURLOPT_NOBODY, head ? 1L : 0L);
    Body body{limit};
    const int64_t status = Perform(path, body);
    if (status == kNotFound) return std::nullopt;
    if (status / 100 == 2) return std::move(body.bytes);
    throw Transient("a read was answered with HTTP status ", status,
                    status == kForbidden && is_s3
                        ? "; the credentials need s3:GetObject and s3:ListBucket"
                        : "");
  }

  std::string url;
  bool is_s3 = false;
  std::stop_token stop;
  std::array<char, CURL_ERROR_SIZE> error{};
  std::unique_ptr<curl_slist, decltype(&curl_slist_free_all)> headers{nullptr, curl_slist_free_all};
  std::unique_ptr<CURL, decltype(&curl_easy_cleanup)> curl{nullptr, curl_easy_cleanup};
};

ObjectClient::ObjectClient(schema::RemoteCache::Reader settings, std::chrono::milliseconds timeout,
                           std::stop_token stop)
    : state_(std::make_unique<State>(AsString(settings.getUrl()), settings.getRegion().size() > 0,
                                     std::move(stop))) {
  static const bool started = curl_global_init(CURL_GLOBAL_DEFAULT) == CURLE_OK;
  State& state = *state_;
  if (started) state.curl.reset(curl_easy_init());
  if (!state.curl) throw Transient("libcurl cannot start");
  const auto add_header = [&](const char* line) {
    state.headers.reset(curl_slist_append(state.headers.release(), line));
  };
  add_header("Content-Type: application/octet-stream");
  for (const auto line : settings.getHeaders()) add_header(line.cStr());
  state.Set(CURLOPT_HTTPHEADER, state.headers.get());
  state.Set(CURLOPT_PROTOCOLS_STR, "http,https");
  state.Set(CURLOPT_NOSIGNAL, 1L);
  state.Set(CURLOPT_TIMEOUT_MS, timeout.count());
  state.Set(CURLOPT_ERRORBUFFER, state.error.data());
  state.Set(CURLOPT_WRITEFUNCTION, Collect);
  state.Set(CURLOPT_XFERINFOFUNCTION, Interrupt);
  state.Set(CURLOPT_XFERINFODATA, &state.stop);
  state.Set(CURLOPT_NOPROGRESS, 0L);
  if (settings.getCertificates().size() > 0)
    state.Set(CURLOPT_CAINFO, settings.getCertificates().cStr());
  if (settings.getUser().size() > 0) {
    state.Set(CURLOPT_USERPWD, settings.getUser().cStr());
    if (state.is_s3)
      state.Set(CURLOPT_AWS_SIGV4, Cat("aws:amz:", AsString(settings.getRegion()), ":s3").c_str());
  } else if (!state.is_s3) {
    state.Set(CURLOPT_NETRC, int64_t{CURL_NETRC_OPTIONAL});
  }
}

ObjectClient::~ObjectClient() = default;

std::optional<std::string> ObjectClient::Get(const std::string& path, size_t limit) {
  return state_->Read(path, limit, false);
}

bool ObjectClient::Has(const std::string& path) { return state_->Read(path, 0, true).has_value(); }

void ObjectClient::Put(const std::string& path, std::string_view bytes) {
  state_->Set(CURLOPT_NOBODY, 0L);
  state_->Set(CURLOPT_CUSTOMREQUEST, "PUT");
  state_->Set(CURLOPT_POSTFIELDSIZE_LARGE, static_cast<curl_off_t>(bytes.size()));
  state_->Set(CURLOPT_POSTFIELDS,
              bytes.data());  // NOLINT(bugprone-suspicious-stringview-data-usage)
  Body body{CURL_MAX_WRITE_SIZE};
  if (const int64_t status = state_->Perform(path, body); status / 100 != 2)
    throw Transient("a write was answered with HTTP status ", status);
}

}  // namespace kiln::artifacts
