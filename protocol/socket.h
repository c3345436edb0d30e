// The ZeroMQ transport. A socket belongs to one thread at a time.
#pragma once

#include <chrono>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "protocol/farm.capnp.h"
#include "protocol/message.h"

namespace kiln {

// A peer that sends a larger message is disconnected.
inline constexpr int64_t kMaxMessageBytes = int64_t{256} << 20;

// Leaves room for the rest of the message.
inline constexpr size_t kMaxPayloadBytes = size_t{255} << 20;

// The bytes to send for a ToCoordinator or a FromCoordinator.
template <typename Message>
std::string Versioned(Draft<Message>& message) {
  message->setVersion(schema::PROTOCOL_VERSION);
  return message.Bytes();
}

struct Received {
  std::string peer;  // Who sent it. Empty on a connecting socket.
  std::string bytes;
};

class Socket {
 public:
  // The coordinator's end: many peers.
  static Socket Listen(const std::string& endpoint);
  // A client's or worker's end. It connects, and reconnects, in the background. `name` must be
  // unique among the listener's peers.
  static Socket Connect(const std::string& endpoint, const std::string& name);

  Socket(Socket&&) noexcept;
  ~Socket();

  // Queues a message for the listener. Never blocks.
  void Send(std::string_view bytes);
  // Queues a message for one peer. Returns false if that peer is gone.
  bool SendTo(const std::string& peer, std::string_view bytes);

  // Returns nothing after `timeout`, on a signal, or when Wake() was called.
  std::optional<Received> Receive(std::chrono::milliseconds timeout);
  // Has the destructor wait this long, at most, for queued messages to go out.
  void FlushOnClose(std::chrono::milliseconds longest);

  // The one method that any thread may call.
  void Wake();

 private:
  struct State;
  explicit Socket(std::unique_ptr<State> state);
  std::unique_ptr<State> state_;
};

// A random, non-zero number, for names that must differ between processes.
uint64_t RandomId();

}  // namespace kiln
