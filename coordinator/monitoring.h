#pragma once

#include <memory>

#include "coordinator/server.h"
#include "protocol/address.h"

namespace kiln {

// Serves the dashboard, its API, /metrics and /health over HTTP, on threads of its own, for as long
// as this object lives.
class Monitoring {
 public:
  // Throws a transient error if the address is taken. The server must outlive this.
  Monitoring(const Address& address, const Server& coordinator, bool check_tokens);
  ~Monitoring();

  int port() const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace kiln
