#pragma once

#include <chrono>
#include <functional>
#include <memory>
#include <optional>
#include <string>

namespace kiln::protocol {

// Who sent a message.
struct Peer {
  // How a peer was authenticated: by access to the store's folder, by being on this host, or by its
  // CURVE key.
  enum class Proof : uint8_t { kFolder, kLoopback, kKey };
  std::string name;  // Where answers go. The peer chooses it, so it does not authenticate.
  Proof proof = Proof::kKey;
  std::string public_key;  // The key that the handshake proved, in Z85. Only for kKey.

  // Returns the full name of another peer on the same socket, whose Connection is named `own_name`.
  std::string Beside(const std::string& own_name) const { return name.substr(0, 1) + own_name; }
};

struct Received {
  Peer peer;
  std::optional<std::string> message;  // Unset if only a piece of a message has arrived.
};

// Queues a message for a peer, as Listener::Send does. Returns false if that peer is gone.
using Sender = std::function<bool(const std::string& peer, std::string message)>;

// The coordinator's end of the transport: many peers, on several sockets. It belongs to one thread
// at a time. Failures are transient errors.
class Listener {
 public:
  using Admit = std::function<std::optional<bool>(const std::string& public_key)>;

  Listener();
  ~Listener();

  // Listens on an ipc:// endpoint, to which the file system's permissions control access.
  void ListenInFolder(const std::string& endpoint);
  // Listens without authentication. Returns the endpoint, with the chosen port if it was 0. Throws
  // an invalid-input error unless it is a loopback address.
  std::string ListenOnLoopback(const std::string& endpoint);
  // Listens with CURVE, and accepts the peers for whose key `admit` returns true. If it returns
  // nothing, the peer is neither let in nor told that it is refused. Returns the endpoint, with the
  // chosen port if it was 0.
  std::string ListenWithKeys(const std::string& endpoint, const std::string& secret_key,
                             Admit admit);

  // Queues a message, and never blocks. Returns false if that peer is gone, or is so far behind
  // with its reading that it counts as gone.
  bool Send(const std::string& peer, std::string message);
  // Sends what is queued, and returns the next message or piece of one. Returns nothing after
  // `timeout`, on a signal, or after Wake. It may also return nothing early, as when sends must be
  // retried.
  std::optional<Received> Receive(std::chrono::milliseconds timeout);

  // Makes a waiting Receive return. This is the only method that any thread may call.
  void Wake();

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace kiln::protocol
