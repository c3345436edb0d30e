#include "artifacts/remote/object_client.h"

#include <algorithm>
#include <array>
#include <condition_variable>
#include <mutex>
#include <utility>

#include "artifacts/remote/remote_url.h"
#include "artifacts/remote/s3_error.h"

namespace kiln::artifacts {
namespace {

using protocol::HttpAnswer;
using protocol::HttpIdentity;
using protocol::HttpRequest;

using Method = HttpRequest::Method;
using std::chrono::milliseconds;

constexpr int64_t kMovedPermanently = 301;
constexpr int64_t kSeeOther = 303;
constexpr int64_t kTemporaryRedirect = 307;
constexpr int64_t kBadRequest = 400;
constexpr int64_t kForbidden = 403;
constexpr int64_t kNotFound = 404;
constexpr int64_t kRequestTimeout = 408;
constexpr int64_t kTooManyRequests = 429;

constexpr int kMaxRedirects = 5;
constexpr std::array kPausesBeforeRetries = {milliseconds(20), milliseconds(100),
                                             milliseconds(300)};
// A server that limits the rate of requests gets pauses that are this many times as long.
constexpr int kThrottledFactor = 5;

// Even a healthy S3 server answers 500 or 503 now and then. Its RequestTimeout has the status 400.
bool MayPass(const HttpAnswer& answer, const S3Error& error) {
  return answer.status == 0 || answer.status / 100 == 5 || answer.status == kRequestTimeout ||
         answer.status == kTooManyRequests || error.code == "RequestTimeout";
}

milliseconds PauseBefore(size_t retry, const HttpAnswer& answer, const S3Error& error) {
  const bool throttled = answer.status == kTooManyRequests || error.code == "SlowDown";
  return std::max<milliseconds>(kPausesBeforeRetries[retry] * (throttled ? kThrottledFactor : 1),
                                answer.retry_after);
}

// S3 answers 404 for a missing bucket too.
bool IsMiss(const HttpAnswer& answer, const S3Error& error) {
  return answer.status == kNotFound &&
         (error.code == "NoSuchKey" || !error.code.starts_with("NoSuch"));
}

bool IsInOtherRegion(const HttpAnswer& answer, const S3Error& error, const std::string& region) {
  return !region.empty() && !error.region.empty() && error.region != region &&
         (answer.status == kMovedPermanently || answer.status == kTemporaryRedirect ||
          answer.status == kBadRequest);
}

HttpIdentity IdentityOf(const RemoteServer::Access& access, std::vector<std::string> headers) {
  const AwsCredentials& credentials = access.credentials;
  if (!credentials.token.empty()) headers.push_back("x-amz-security-token: " + credentials.token);
  return {std::move(headers), credentials.user, access.region,
          credentials.user.empty() && access.region.empty()};
}

std::string AdviceFor(Method method, const HttpAnswer& answer, const S3Error& error,
                      const RemoteServer::Access& access) {
  if (error.code == "NoSuchBucket") return "; there is no such bucket";
  if (answer.retry_after.count() > 0)
    return Cat("; the server asks for a wait of ", answer.retry_after.count(), " s");
  if (access.region.empty() || answer.status != kForbidden) return "";
  if (access.credentials.user.empty()) return "; no AWS credentials were found";
  if (!error.code.empty() && error.code != "AccessDenied") return "";
  if (method == Method::kDelete) return "; the credentials need s3:DeleteObject";
  return method == Method::kPut ? "; the credentials need s3:PutObject"
                                : "; the credentials need s3:GetObject and s3:ListBucket";
}

Error FailureOf(Method method, const HttpAnswer& answer, const S3Error& error,
                const RemoteServer::Access& access) {
  if (answer.status == 0) return Transient(answer.failure);
  return Transient(method == Method::kPut || method == Method::kDelete ? "a write" : "a read",
                   " was answered with HTTP status ", answer.status,
                   error.code.empty() ? "" : Cat(" (", error.code, ")"),
                   AdviceFor(method, answer, error, access));
}

// Returns false if a stop request cut the pause short.
bool Pause(milliseconds time, const std::stop_token& stop) {
  std::mutex mutex;
  std::unique_lock lock(mutex);
  std::condition_variable_any().wait_for(lock, stop, time, [] { return false; });
  return !stop.stop_requested();
}

}  // namespace

ObjectClient::ObjectClient(std::shared_ptr<RemoteServer> server, milliseconds timeout,
                           std::stop_token stop, std::chrono::seconds stall)
    : server_(std::move(server)),
      timeout_(timeout),
      stop_(std::move(stop)),
      connection_(server_->certificates(), timeout, stop_, stall) {}

// libcurl can follow redirects, but it would send custom headers and S3's token to any host.
HttpAnswer ObjectClient::SendAndFollow(const RemoteServer::Access& access, std::string url,
                                       const HttpRequest& request) {
  HttpIdentity identity = IdentityOf(access, server_->headers());
  for (int redirects = 0; redirects <= kMaxRedirects; ++redirects) {
    HttpAnswer answer = connection_.Send(url, request, identity);
    if (answer.location.empty() || (answer.status == kSeeOther && request.method == Method::kPut) ||
        IsInOtherRegion(answer, S3ErrorOf(answer), access.region))
      return answer;
    const Redirect redirect = KindOfRedirect(url, answer.location);
    if (redirect == Redirect::kRefused)
      throw Transient("a redirect is not followed, because it leads ",
                      url.starts_with("https:") ? "away from HTTPS" : "to no HTTP or HTTPS URL");
    if (redirect == Redirect::kToOtherServer) identity = {};
    url = std::move(answer.location);
  }
  throw Transient("a request was redirected more than ", kMaxRedirects, " times");
}

std::optional<std::string> ObjectClient::Perform(const std::string& path,
                                                 const HttpRequest& request, size_t up) {
  bool moved = false;
  bool replaced = false;
  milliseconds paused{};
  for (size_t retries = 0;;) {
    const RemoteServer::Access access = server_->Current(stop_);
    std::string base = access.url;
    for (size_t i = 0; i < up; ++i) base.resize(base.rfind('/'));
    HttpAnswer answer = SendAndFollow(access, Cat(base, "/", path), request);
    if (answer.status / 100 == 2) return std::move(answer.body);
    const S3Error error = S3ErrorOf(answer);
    if (request.method != Method::kPut && IsMiss(answer, error)) return std::nullopt;

    if (IsInOtherRegion(answer, error, access.region) && !std::exchange(moved, true)) {
      server_->MoveTo(error.region);
      continue;
    }
    if (MayPass(answer, error)) {
      if (retries < kPausesBeforeRetries.size()) {
        const milliseconds pause = PauseBefore(retries++, answer, error);
        paused += pause;
        if (paused <= timeout_ && Pause(pause, stop_)) continue;
      }
      throw RetryLater(FailureOf(request.method, answer, error, access), answer.retry_after);
    }
    // Credentials may expire without having said when. S3 answers that with 400, and others with
    // 403.
    if ((answer.status == kBadRequest || answer.status == kForbidden) &&
        !std::exchange(replaced, true) && server_->Replace(access.credentials, stop_))
      continue;
    throw FailureOf(request.method, answer, error, access);
  }
}

std::optional<std::string> ObjectClient::Get(const std::string& path, size_t limit) {
  return Perform(path, {.limit = limit});
}

bool ObjectClient::Has(const std::string& path) {
  return Perform(path, {Method::kHead}).has_value();
}

void ObjectClient::Put(const std::string& path, std::string_view bytes) {
  Perform(path, {Method::kPut, bytes});
}

void ObjectClient::Remove(const std::string& path) { Perform(path, {Method::kDelete}); }

std::string ObjectClient::Query(const std::string& query, size_t depth, size_t limit) {
  std::optional<std::string> body = Perform("?" + query, {.limit = limit}, depth);
  if (!body) throw Transient("a listing was answered with HTTP status ", kNotFound);
  return std::move(*body);
}

}  // namespace kiln::artifacts
