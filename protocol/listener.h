#pragma once

#include <chrono>
#include <functional>
#include <memory>
#include <optional>
#include <string>

namespace kiln {

// Who sent a message.
struct Peer {
  enum class Proof : uint8_t { kFolder, kLoopback, kKey };
  std::string name;  // Where answers go. It proves nothing.
  Proof proof = Proof::kKey;
  std::string public_key;  // In Z85, as the handshake proved it.

  // The name of the peer that connected to the same socket as `own_name`.
  std::string Beside(const std::string& own_name) const { return name.substr(0, 1) + own_name; }
};

struct Received {
  Peer peer;
  std::optional<std::string> message;  // Nothing if only a piece of one has come.
};

// The coordinator's end of the transport: many peers, on several sockets. It belongs to one thread
// at a time. Failures are transient errors.
class Listener {
 public:
  Listener();
  ~Listener();

  // On an ipc:// endpoint, which the file system guards.
  void ListenInFolder(const std::string& endpoint);
  // These two return the endpoint, with the port that was chosen if it was 0.
  std::string ListenOnLoopback(const std::string& endpoint);
  std::string ListenWithKeys(const std::string& endpoint, const std::string& secret_key,
                             std::function<bool(const std::string& public_key)> admit);

  // Queues a message, and never blocks. Returns false if that peer is gone, or is so far behind
  // with its reading that it counts as gone.
  bool Send(const std::string& peer, std::string message);
  // Sends what is queued, too. Returns nothing after `timeout`, on a signal, or when woken.
  std::optional<Received> Receive(std::chrono::milliseconds timeout);

  // The one method that any thread may call.
  void Wake();

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace kiln
