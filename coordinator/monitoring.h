#pragma once

#include <functional>
#include <memory>

#include "coordinator/vitals.h"
#include "protocol/address.h"

namespace kiln {

// Serves /metrics and /health over HTTP, on threads of its own, for as long as this object lives.
class Monitoring {
 public:
  // Throws a transient error if the address is taken.
  Monitoring(const Address& address, std::function<Vitals()> vitals);
  ~Monitoring();

  int port() const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace kiln
