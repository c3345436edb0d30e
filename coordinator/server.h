#pragma once

#include <memory>
#include <optional>
#include <string>

#include "coordinator/coordinator.h"
#include "coordinator/store_lock.h"

namespace kiln {

struct ServerSettings {
  CoordinatorSettings coordinator;
  std::optional<Address> listen;  // Besides the socket in the store's folder.
  bool check_keys = true;         // Without, `listen` must be a loopback address.
};

// A coordinator and its sockets, served by a thread of its own for as long as this object lives.
class Server {
 public:
  // The lock must be taken, and outlive this. Throws a transient error if the store cannot be
  // opened or the address is taken.
  Server(const StoreLock& lock, const ServerSettings& settings);
  ~Server();

  // With the port that was chosen. Empty if it does not listen on TCP.
  const std::string& endpoint() const;
  // Throws the error that stopped the thread, if one did.
  void CheckHealth() const;
  // As of the last tick. Any thread may call it.
  Vitals vitals() const;
  // Coordinator::Show, from any thread. Throws a transient error if the coordinator is too busy.
  std::string Show(const Glance& glance) const;

 private:
  class Loop;
  std::unique_ptr<Loop> loop_;
};

}  // namespace kiln
