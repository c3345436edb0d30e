#pragma once

#include <chrono>
#include <memory>
#include <optional>
#include <string>

#include "protocol/address.h"

namespace kiln {

// Where a coordinator is, and how to prove oneself to it.
struct Route {
  std::string endpoint;
  // Both are empty for a socket in a store's folder, and with --no-auth.
  std::string farm_key;
  KeyPair own;
};

// A name for a Connection.
std::string PeerName(const std::string& kind);

// A client's or a worker's end of the transport. It connects, and reconnects, in the background. It
// belongs to one thread at a time. Failures are transient errors.
class Connection {
 public:
  // `name` must be unique and hard to guess: answers go to whoever has it.
  Connection(const Route& route, const std::string& name);
  ~Connection();

  // Queues a message, and never blocks. It is lost only if the connection breaks.
  void Send(std::string message);
  // Sends what is queued, too. Returns nothing after `timeout`, on a signal, when woken, and when
  // the connection is made. Throws if the coordinator refuses the key.
  std::optional<std::string> Receive(std::chrono::milliseconds timeout);
  // Waits this long, at most, for the queue to go out, and has the destructor do so too.
  void Flush(std::chrono::milliseconds longest);

  bool connected() const;
  // Whether a connection has been made since the last call, so that messages may have been lost.
  bool TakeReconnected();
  // Throws if handshakes keep failing. A coordinator that has another key gives no other sign.
  void RequireHandshake() const;
  // Whether a message has partly arrived.
  bool receiving() const;

  // The one method that any thread may call.
  void Wake();

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace kiln
