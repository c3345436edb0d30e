#include "artifacts/remote/remote_server.h"

#include "artifacts/remote/aws_provider.h"
#include "artifacts/remote/aws_settings.h"
#include "artifacts/remote/remote_url.h"
#include "base/message.h"

namespace kiln::artifacts {
namespace {

// Requests that are refused together cause only one renewal.
constexpr std::chrono::seconds kBetweenReplacements(2);
constexpr std::chrono::seconds kRenewalRetry(30);

std::vector<std::string> HeadersOf(schema::RemoteCache::Reader settings) {
  std::vector<std::string> headers;
  for (const auto line : settings.getHeaders()) headers.push_back(AsString(line));
  return headers;
}

}  // namespace

RemoteServer::RemoteServer(schema::RemoteCache::Reader settings)
    : headers_(HeadersOf(settings)),
      certificates_(AsString(settings.getCertificates())),
      renewable_(settings.hasAwsEnvironment() &&
                 AsView(settings.getAwsEnvironment()) == AwsEnvironment().view()),
      access_{AsString(settings.getUrl()), AsString(settings.getRegion()),
              AwsCredentials::From(settings)} {}

RemoteServer::Access RemoteServer::Snapshot() const {
  const std::scoped_lock lock(mutex_);
  return access_;
}

// Credentials that still work are kept if their source gives no new ones.
void RemoteServer::Renew(const std::stop_token& stop) {
  AwsCredentials fresh = FetchAwsCredentials(stop);
  const std::scoped_lock lock(mutex_);
  AwsCredentials& held = access_.credentials;
  if (fresh.user.empty() && !held.user.empty() && !held.has_expired()) {
    held.renew = WallClock() + kRenewalRetry;
  } else {
    held = std::move(fresh);
  }
}

RemoteServer::Access RemoteServer::Current(const std::stop_token& stop) {
  Access access = Snapshot();
  const AwsCredentials& credentials = access.credentials;
  if (renewable_ && WallClock() >= credentials.renew) {
    // While one thread renews credentials that still work, the others go on with them.
    std::unique_lock lock(renewing_, std::try_to_lock);
    if (!lock && (credentials.has_expired() || !credentials.error.empty())) lock.lock();
    if (lock && WallClock() >= Snapshot().credentials.renew) Renew(stop);
    access = Snapshot();
  }
  if (!credentials.error.empty())
    throw Transient("there are no AWS credentials: ", credentials.error);
  if (!renewable_ && credentials.has_expired())
    throw Transient(
        "the AWS credentials have expired, and the process that has the store cannot renew them, "
        "because it has other AWS variables; give this command a --store of its own");
  return access;
}

bool RemoteServer::Replace(const AwsCredentials& refused, const std::stop_token& stop) {
  if (!renewable_) return false;
  const auto differ = [&] {
    const AwsCredentials held = Snapshot().credentials;
    return held.user != refused.user || held.token != refused.token;
  };
  const std::scoped_lock lock(renewing_);
  if (!differ() && std::chrono::steady_clock::now() >= next_replacement_) {
    Renew(stop);
    next_replacement_ = std::chrono::steady_clock::now() + kBetweenReplacements;
  }
  return differ();
}

void RemoteServer::MoveTo(const std::string& region) {
  const std::scoped_lock lock(mutex_);
  access_.url = UrlInRegion(access_.url, access_.region, region);
  access_.region = region;
}

}  // namespace kiln::artifacts
