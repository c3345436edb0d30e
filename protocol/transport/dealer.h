#pragma once

// The sockets of a Connection. Only that includes this header.

#include <chrono>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "protocol/transport/connection.h"
#include "protocol/transport/zeromq.h"

namespace kiln::protocol {

inline constexpr std::chrono::milliseconds kShortestHandshake(1000);

// Each context has two threads, so the connections of a process share one.
std::shared_ptr<zmq::context_t> SharedContext();

// One of the places where a coordinator may be.
struct Place {
  std::string endpoint;
  bool is_name = false;
  bool ipv6 = false;
  std::chrono::milliseconds handshake = kShortestHandshake;  // How long one may take there.
};

std::vector<Place> PlacesOf(const std::string& endpoints);

// A socket that connects to one place, and the monitor of its events.
struct Dealer {
  Dealer(zmq::context_t& context, const Place& place, const Route& route, const std::string& name,
         bool reports_retries);
  ~Dealer();

  zmq::socket_t monitor;
  zmq::socket_t socket;
};

// Finds out whether ZeroMQ listens at an endpoint. A coordinator with another key hangs up during
// the handshake just as a proxy with nothing behind it does, but it sends a greeting first.
class GreetingProbe {
 public:
  GreetingProbe(zmq::context_t& context, const std::string& endpoint, bool ipv6)
      : socket_(NewSocket(context, zmq::socket_type::stream)) {
    socket_.set(zmq::sockopt::ipv6, ipv6);
    socket_.connect(endpoint);
  }

  // Returns whether the peer greeted, or nothing if that is not known yet. The socket gives an
  // empty message when it connects, and another when the peer hangs up.
  std::optional<bool> Greeted() {
    for (std::vector<zmq::message_t> frames; !(frames = ReceiveFrames(socket_)).empty();) {
      if (!frames.back().empty()) return frames.back().to_string_view().starts_with('\xFF');
      if (std::exchange(has_connected_, true)) return false;
    }
    return std::nullopt;
  }

 private:
  zmq::socket_t socket_;
  bool has_connected_ = false;
};

}  // namespace kiln::protocol
