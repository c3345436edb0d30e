#include "coordinator/http/http_server.h"

#include <httplib.h>

#include <charconv>
#include <thread>

#include "coordinator/http/descriptor_reserve.h"
#include "coordinator/http/page/assets.h"
#include "coordinator/http/prometheus_text.h"
#include "coordinator/http/status_json.h"
#include "protocol/schema/outcome.h"

namespace kiln::coordinator {
namespace {

// A browser keeps several connections open, and each holds a thread.
constexpr size_t kThreads = 16;
constexpr time_t kKeepAliveSeconds = 1;

void Answer(httplib::Response& response, int status, const nlohmann::ordered_json& json) {
  response.status = status;
  response.set_content(json.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace),
                       "application/json");
}

void Refuse(httplib::Response& response, int status, const std::string& message) {
  if (status == httplib::Unauthorized_401) response.set_header("WWW-Authenticate", "Bearer");
  Answer(response, status, {{"error", message}});
}

uint64_t NumberIn(const httplib::Request& request, const char* name) {
  const std::string text = request.has_param(name) ? request.get_param_value(name) : "0";
  uint64_t number = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  Require(error == std::errc() && end == text.data() + text.size(), "'", name,
          "' must be a whole number");
  return number;
}

// Guards against DNS rebinding. Another site can point its own name at a loopback address, but the
// browser then sends that name in the Host header.
bool NamesLoopback(const std::string& host) try {
  return protocol::Address::FromHostAndPort(
             host.ends_with(']') || host.find(':') == std::string::npos ? host + ":80" : host)
      .IsLoopback();
} catch (const Error&) {
  return false;
}

void ServeApi(const Server& coordinator, bool check_tokens, const httplib::Request& request,
              httplib::Response& response) try {
  if (!check_tokens && !NamesLoopback(request.get_header_value("Host")))
    return Refuse(response, httplib::Forbidden_403,
                  "with --no-auth, the host must be a loopback address");
  StatusQuery query{.epoch = NumberIn(request, "epoch"), .cursor = NumberIn(request, "cursor")};
  if (request.path_params.contains("id"))
    query.build = protocol::PlainName(request.path_params.at("id"), "a build");
  if (check_tokens) {
    constexpr std::string_view kScheme = "Bearer ";
    const std::string header = request.get_header_value("Authorization");
    if (!header.starts_with(kScheme))
      return Refuse(response, httplib::Unauthorized_401,
                    "a token is needed; kiln keys token prints one");
    query.token = header.substr(kScheme.size());
  }
  const Parsed<schema::FromCoordinator> shown(coordinator.Query(query));
  if (shown->isFailure())
    return Refuse(response, httplib::Unauthorized_401,
                  protocol::ReadFailure(shown->getFailure()).what());
  Answer(response, httplib::OK_200,
         shown->isOverview() ? OverviewJson(shown->getOverview())
                             : ProgressJson(shown->getProgress()));
} catch (const protocol::UnknownBuild& error) {
  Refuse(response, httplib::NotFound_404, error.what());
} catch (...) {
  const Error error = CurrentError();
  Refuse(response,
         error.kind() == ErrorKind::kInvalidInput ? httplib::BadRequest_400
                                                  : httplib::ServiceUnavailable_503,
         error.what());
}

// Adds what is wrong with the process to what the coordinator knows of itself.
Metrics MetricsOf(const Server& coordinator) {
  Metrics metrics = coordinator.metrics();
  if (const std::string shortage = DescriptorShortage(); !shortage.empty())
    metrics.trouble += (metrics.trouble.empty() ? "" : "; ") + shortage;
  return metrics;
}

void AddDashboard(httplib::Server& server, const Server& coordinator, bool check_tokens) {
  server.set_default_headers({{"Content-Security-Policy",
                               "default-src 'none'; script-src 'self'; style-src 'self'; "
                               "connect-src 'self'; img-src data:; "
                               "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
                               "require-trusted-types-for 'script'"},
                              {"X-Content-Type-Options", "nosniff"},
                              {"Cache-Control", "no-store"}});
  const std::map<std::string, std::string> types = {
      {".html", "text/html"}, {".css", "text/css"}, {".js", "text/javascript"}};
  for (const Asset& asset : PageAssets()) {
    const std::string type =
        types.at(std::filesystem::path(asset.name).extension()) + "; charset=utf-8";
    server.Get(asset.name == "index.html" ? "/" : Cat("/", asset.name),
               [asset, type](const httplib::Request&, httplib::Response& response) {
                 response.set_content(std::string(asset.text), type);
               });
  }
  for (const char* route : {"/api/v1/overview", "/api/v1/builds/:id"})
    server.Get(route, std::bind_front(ServeApi, std::cref(coordinator), check_tokens));
}

}  // namespace

struct HttpServer::State {
  httplib::Server server;
  int port = 0;
  std::jthread thread;
};

HttpServer::HttpServer(const protocol::Address& address, const Server& coordinator,
                       bool check_tokens)
    : state_(std::make_unique<State>()) {
  httplib::Server& server = state_->server;
  server.new_task_queue = [] { return new httplib::ThreadPool(kThreads); };
  server.set_payload_max_length(0);
  server.set_keep_alive_timeout(kKeepAliveSeconds);
  // The library's default, SO_REUSEPORT, would let two coordinators share a port unnoticed.
  server.set_socket_options([](int socket) {
    const int yes = 1;
    setsockopt(socket, SOL_SOCKET, SO_REUSEADDR, &yes, sizeof(yes));
  });
  AddDashboard(server, coordinator, check_tokens);
  server.Get("/metrics", [&coordinator](const httplib::Request&, httplib::Response& response) {
    response.set_content(PrometheusText(MetricsOf(coordinator)), "text/plain; version=0.0.4");
  });
  server.Get("/health", [&coordinator](const httplib::Request&, httplib::Response& response) {
    const std::string trouble = MetricsOf(coordinator).trouble;
    response.status = trouble.empty() ? httplib::OK_200 : httplib::ServiceUnavailable_503;
    response.set_content((trouble.empty() ? "ok" : trouble) + "\n", "text/plain");
  });
  server.Get("/ready", [&coordinator](const httplib::Request&, httplib::Response& response) {
    const Metrics metrics = coordinator.metrics();
    response.status = metrics.is_ready ? httplib::OK_200 : httplib::ServiceUnavailable_503;
    response.set_content(!metrics.is_ready ? "not ready\n"
                         : metrics.leads   ? "leader\n"
                                           : "standby\n",
                         "text/plain");
  });
  state_->port = address.port == 0 ? server.bind_to_any_port(address.host) : address.port;
  if (state_->port < 0 || (address.port != 0 && !server.bind_to_port(address.host, address.port)))
    throw Transient("cannot serve HTTP on ", address.host, ":", address.port,
                    ": the address is taken, or not this host's");
  state_->thread = std::jthread([&server] {
    AcceptIntoReserve();
    server.listen_after_bind();
  });
  server.wait_until_ready();
}

HttpServer::~HttpServer() { state_->server.stop(); }

int HttpServer::port() const { return state_->port; }

}  // namespace kiln::coordinator
