#pragma once

#include <chrono>
#include <memory>
#include <optional>
#include <string>

#include "protocol/transport/address.h"

namespace kiln::protocol {

// Where a coordinator is, and the keys with which to authenticate to it.
struct Route {
  std::string endpoint;  // For coordinators with standbys, it may be several, with commas between.
  // The coordinator's public key, and this peer's own keys. Both are empty for a socket in a
  // store's folder, and with --no-auth.
  std::string farm_key;
  KeyPair own;
};

// Returns a new random name for a Connection, which starts with `kind`.
std::string PeerName(const std::string& kind);

// A client's or a worker's end of the transport. It connects, and reconnects, in the background. It
// belongs to one thread at a time. Failures are transient errors.
//
// Among coordinators with a database it follows the leader. It moves to the next address when a
// standby turns it away, or when its coordinator falls silent. With one address, it connects to
// that again, so that a load balancer can choose another coordinator.
class Connection {
 public:
  // `name` must be unique and hard to guess: answers go to whoever has it.
  Connection(const Route& route, const std::string& name);
  ~Connection();

  // Queues a message, and never blocks. It is lost only if the connection breaks.
  void Send(std::string message);
  // Sends what is queued, and returns the next message. Returns nothing after `timeout`, on a
  // signal, or after Wake. Once a connection has been made, it also returns nothing until
  // TakeReconnected is called. Throws if the coordinator refuses the key.
  std::optional<std::string> Receive(std::chrono::milliseconds timeout);
  // Waits at most `longest` for the queued messages to be sent, and lets the destructor wait as
  // long again. Does nothing if there is no connection.
  void Flush(std::chrono::milliseconds longest);

  bool connected() const;
  // Returns whether a connection has been made or the term has changed since the last call, in
  // which case messages may have been lost.
  bool TakeReconnected();
  // Returns the latest Standing.term, or 0 if no coordinator has told of one.
  uint64_t term() const;
  // Drops the connection and what is queued for it, and tries the next address.
  void Move();
  // Throws if handshakes keep failing although a coordinator is there, which is the only sign that
  // its key is not the expected one. It never blocks, and needs repeated calls to find that out.
  void RequireHandshake() const;
  // Returns whether a message has partly arrived.
  bool receiving() const;

  // Makes a waiting Receive return. This is the only method that any thread may call.
  void Wake();

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace kiln::protocol
