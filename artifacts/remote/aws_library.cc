#include "artifacts/remote/aws_library.h"

#include <aws/auth/credentials.h>
#include <aws/io/channel_bootstrap.h>
#include <aws/io/event_loop.h>
#include <aws/io/host_resolver.h>
#include <aws/io/tls_channel_handler.h>
#include <aws/io/uri.h>

#include <cstdlib>
#include <future>
#include <limits>
#include <mutex>

#include "base/error.h"

namespace kiln::artifacts {
namespace {

// An instance's metadata service answers within milliseconds. Elsewhere nothing may answer at all.
constexpr std::chrono::seconds kInstanceTimeout(1);
constexpr size_t kResolvedHosts = 8;
constexpr uint32_t kHttpsPort = 443;

std::string TextOf(aws_byte_cursor cursor) { return {cursor.ptr, cursor.ptr + cursor.len}; }

void SetVariable(const char* name, const std::string& value) {
  setenv(name, value.c_str(), 1);  // NOLINT(concurrency-mt-unsafe): no thread has started yet.
}

// The library takes STS's endpoint for a bare host name, though AWS's other tools take a URL.
std::string StsHostOf(const std::string& endpoint) {
  const aws_byte_cursor text = aws_byte_cursor_from_c_str(endpoint.c_str());
  aws_uri uri{};
  Require(aws_uri_init_parse(&uri, aws_default_allocator(), &text) == AWS_OP_SUCCESS &&
              (uri.scheme.len == 0 || TextOf(uri.scheme) == "https") &&
              (uri.port == 0 || uri.port == kHttpsPort),
          "AWS's library reaches STS only by HTTPS on port 443, and the endpoint is another; set "
          "AWS_ENDPOINT_URL_STS, or AWS_ENDPOINT_URL_S3 in place of AWS_ENDPOINT_URL");
  return TextOf(uri.host_name);
}

aws_client_bootstrap* NewBootstrap(aws_allocator* allocator) {
  aws_event_loop_group* loops = aws_event_loop_group_new_default(allocator, 1, nullptr);
  if (loops == nullptr) throw Transient("AWS's library cannot start its thread");
  const aws_host_resolver_default_options resolving{kResolvedHosts, loops};
  const aws_client_bootstrap_options options{loops,
                                             aws_host_resolver_new_default(allocator, &resolving)};
  return aws_client_bootstrap_new(allocator, &options);
}

aws_tls_ctx* NewTls(aws_allocator* allocator, const std::string& certificates) {
  aws_tls_ctx_options options{};
  aws_tls_ctx_options_init_default_client(&options, allocator);
  Require(certificates.empty() || aws_tls_ctx_options_override_default_trust_store_from_path(
                                      &options, nullptr, certificates.c_str()) == AWS_OP_SUCCESS,
          certificates, " cannot be read as certificates in PEM");
  // A source that needs no TLS works without it, on a machine that has no certificates.
  return aws_tls_client_ctx_new(allocator, &options);
}

// Returns null if the source's settings are incomplete.
aws_credentials_provider* NewProvider(const AwsSettings& settings) {
  aws_allocator* allocator = aws_default_allocator();
  if (settings.source == AwsSource::kVariables) {
    const aws_credentials_provider_environment_options options{};
    return aws_credentials_provider_new_environment(allocator, &options);
  }
  aws_client_bootstrap* bootstrap = NewBootstrap(allocator);
  const auto over_tls = [&]<typename Options>(
                            aws_credentials_provider* (*make)(aws_allocator*, const Options*),
                            aws_http_proxy_env_var_type use_proxy) {
    Options options{};
    options.bootstrap = bootstrap;
    options.tls_ctx = NewTls(allocator, settings.certificates);
    options.proxy_ev_settings = new proxy_env_var_settings{use_proxy};
    return make(allocator, &options);
  };
  switch (settings.source) {
    case AwsSource::kProfileRole:
      return over_tls(aws_credentials_provider_new_profile, AWS_HPEV_ENABLE);
    case AwsSource::kSingleSignOn:
      return over_tls(aws_credentials_provider_new_sso, AWS_HPEV_ENABLE);
    case AwsSource::kWebIdentity:
      return over_tls(aws_credentials_provider_new_sts_web_identity, AWS_HPEV_ENABLE);
    case AwsSource::kContainer:
      return over_tls(aws_credentials_provider_new_ecs_from_environment, AWS_HPEV_DISABLE);
    case AwsSource::kInstance: {
      const aws_credentials_provider_imds_options options{.bootstrap = bootstrap};
      return aws_credentials_provider_new_imds(allocator, &options);
    }
    default: {
      const aws_credentials_provider_profile_options options{.bootstrap = bootstrap};
      return aws_credentials_provider_new_profile(allocator, &options);
    }
  }
}

std::string SourceName(const AwsSettings& settings) {
  switch (settings.source) {
    case AwsSource::kVariables:
      return "$AWS_ACCESS_KEY_ID";
    case AwsSource::kProfileRole:
      return Cat("the role of the profile '", settings.profile, "'");
    case AwsSource::kSingleSignOn:
      return Cat("the single sign-on of the profile '", settings.profile, "'");
    case AwsSource::kWebIdentity:
      return "the web identity of $AWS_WEB_IDENTITY_TOKEN_FILE and $AWS_ROLE_ARN";
    case AwsSource::kContainer:
      return "the container's role";
    case AwsSource::kInstance:
      return "the instance's role";
    default:
      return Cat("the profile '", settings.profile, "'");
  }
}

void TakeAnswer(aws_credentials* given, int error, void* context) {
  AwsCredentials credentials;
  if (given == nullptr) {
    credentials.error = aws_error_str(error);
  } else {
    credentials.user = Cat(TextOf(aws_credentials_get_access_key_id(given)), ":",
                           TextOf(aws_credentials_get_secret_access_key(given)));
    credentials.token = TextOf(aws_credentials_get_session_token(given));
    if (const uint64_t seconds = aws_credentials_get_expiration_timepoint_seconds(given);
        seconds <= std::numeric_limits<uint32_t>::max())
      credentials.expires = std::chrono::seconds(seconds);
  }
  // Some providers both call back with a failure and return it, so this may be called twice.
  static std::once_flag answered;
  std::call_once(answered, [&] {
    static_cast<std::promise<AwsCredentials>*>(context)->set_value(std::move(credentials));
  });
}

}  // namespace

AwsCredentials AskAwsLibrary(const AwsSettings& settings) try {
  if (settings.source == AwsSource::kNone) return {};
  SetVariable("AWS_PROFILE", settings.profile);
  SetVariable("AWS_REGION", settings.region);
  if (!settings.sts_endpoint.empty() &&
      (settings.source == AwsSource::kProfileRole || settings.source == AwsSource::kWebIdentity))
    SetVariable("AWS_ENDPOINT_URL_STS", StsHostOf(settings.sts_endpoint));
  aws_auth_library_init(aws_default_allocator());
  aws_credentials_provider* provider = NewProvider(settings);
  Require(provider != nullptr, "its settings are incomplete or wrong",
          aws_last_error() == AWS_ERROR_SUCCESS ? "" : Cat(": ", aws_error_str(aws_last_error())));

  static std::promise<AwsCredentials> promise;
  std::future<AwsCredentials> answer = promise.get_future();
  if (aws_credentials_provider_get_credentials(provider, TakeAnswer, &promise) != AWS_OP_SUCCESS)
    TakeAnswer(nullptr, aws_last_error(), &promise);
  const bool optional = settings.source == AwsSource::kInstance;
  if (optional && answer.wait_for(kInstanceTimeout) == std::future_status::timeout) return {};
  AwsCredentials credentials = answer.get();
  if (credentials.error.empty()) {
    Require((credentials.user + credentials.token).find_first_of("\r\n") == std::string::npos,
            "a key or the session token has a line break");
    return credentials;
  }
  if (optional) return {};
  throw Transient(credentials.error);
} catch (const Error& error) {
  throw error.In(SourceName(settings));
}

}  // namespace kiln::artifacts
