#pragma once

#include <memory>

#include "coordinator/server.h"
#include "protocol/transport/address.h"

namespace kiln::coordinator {

// Serves the dashboard, its API, /metrics and /health over HTTP, on threads of its own, for as long
// as this object lives.
class HttpServer {
 public:
  // Throws a transient error if it cannot listen on the address. `coordinator` must outlive this
  // object. Without `check_tokens`, the API answers only requests whose Host header is a loopback
  // address.
  HttpServer(const protocol::Address& address, const Server& coordinator, bool check_tokens);
  ~HttpServer();

  // Returns the port that it listens on, which the system chose if the address had port 0.
  int port() const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace kiln::coordinator
