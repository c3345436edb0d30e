#include "artifacts/remote/presign.h"

#include <aws/auth/auth.h>
#include <aws/auth/credentials.h>
#include <aws/auth/signable.h>
#include <aws/auth/signing.h>
#include <aws/auth/signing_result.h>
#include <aws/http/request_response.h>

#include <memory>
#include <mutex>

#include "base/error.h"

namespace kiln::artifacts {
namespace {

template <auto kRelease, typename Object>
auto Owned(Object* object) {
  if (object == nullptr) throw Transient("cannot sign a link: ", aws_error_str(aws_last_error()));
  return std::unique_ptr<Object, decltype([](Object* each) { kRelease(each); })>(object);
}

aws_byte_cursor Span(std::string_view text) {
  return aws_byte_cursor_from_array(text.data(), text.size());
}

struct Signing {
  aws_http_message* request;
  bool is_done = false;
};

void TakeSignature(aws_signing_result* result, int error, void* context) {
  Signing& signing = *static_cast<Signing*>(context);
  signing.is_done = error == 0 && aws_apply_signing_result_to_http_request(
                                      signing.request, aws_default_allocator(), result) == 0;
}

}  // namespace

Link Presigned(const RemoteServer::Access& access, const char* method, const std::string& path,
               const std::vector<Header>& headers, std::chrono::seconds life) {
  Link link{Cat(access.url, "/", path)};
  for (const auto& [name, value] : headers) link.headers.push_back(Cat(name, ": ", value));
  const std::string_view user = access.credentials.user;
  if (user.empty()) return link;

  aws_allocator* allocator = aws_default_allocator();
  static std::once_flag started;
  std::call_once(started, aws_auth_library_init, allocator);
  const size_t host = link.url.find("//") + 2;
  const size_t target = link.url.find('/', host);
  const std::string authority = link.url.substr(host, target - host);
  // libcurl would leave a default port out of the header.
  link.headers.push_back("Host: " + authority);
  const auto request = Owned<aws_http_message_release>(aws_http_message_new_request(allocator));
  aws_http_message_set_request_method(request.get(), Span(method));
  aws_http_message_set_request_path(request.get(), Span(std::string_view(link.url).substr(target)));
  aws_http_message_add_header(request.get(), {Span("host"), Span(authority)});
  for (const auto& [name, value] : headers)
    aws_http_message_add_header(request.get(), {Span(name), Span(value)});

  const size_t colon = user.find(':');
  const auto credentials = Owned<aws_credentials_release>(
      aws_credentials_new(allocator, Span(user.substr(0, colon)), Span(user.substr(colon + 1)),
                          Span(access.credentials.token), UINT64_MAX));
  aws_signing_config_aws config{.config_type = AWS_SIGNING_CONFIG_AWS,
                                .algorithm = AWS_SIGNING_ALGORITHM_V4,
                                .signature_type = AWS_ST_HTTP_REQUEST_QUERY_PARAMS,
                                .region = Span(access.region),
                                .service = Span("s3"),
                                .signed_body_value = g_aws_signed_body_value_unsigned_payload,
                                .credentials = credentials.get(),
                                .expiration_in_seconds = static_cast<uint64_t>(life.count())};
  aws_date_time_init_now(&config.date);
  // With credentials at hand, the library signs before it returns.
  Signing signing{request.get()};
  const auto signable =
      Owned<aws_signable_destroy>(aws_signable_new_http_request(allocator, request.get()));
  aws_sign_request_aws(allocator, signable.get(),
                       reinterpret_cast<const aws_signing_config_base*>(&config), TakeSignature,
                       &signing);
  aws_byte_cursor signed_target{};
  if (!signing.is_done || aws_http_message_get_request_path(request.get(), &signed_target) != 0)
    throw Transient("cannot sign a link: ", aws_error_str(aws_last_error()));
  link.url.resize(target);
  link.url.append(signed_target.ptr, signed_target.ptr + signed_target.len);
  return link;
}

}  // namespace kiln::artifacts
