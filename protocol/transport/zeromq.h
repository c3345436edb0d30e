#pragma once

// The ZeroMQ code that Connection and Listener share. Nothing outside them includes this header.

#include <kj/io.h>
#include <sys/eventfd.h>

#include <chrono>
#include <optional>
#include <string>
#include <vector>
#include <zmq.hpp>

#include "protocol/transport/pieces.h"

namespace kiln::protocol {

// Repeats `call` while it fails with EINTR. A signal interrupts even a ZeroMQ call that does not
// block.
template <typename Call>
auto Uninterrupted(const Call& call) {
  for (;;) {
    try {
      return call();
    } catch (const zmq::error_t& error) {
      if (error.num() != EINTR) throw;
    }
  }
}

// Returns false if the peer's queue is full.
inline bool SendFrame(zmq::socket_t& socket, std::string_view bytes, bool more = false) {
  const auto flags =
      more ? zmq::send_flags::dontwait | zmq::send_flags::sndmore : zmq::send_flags::dontwait;
  return Uninterrupted([&] { return socket.send(zmq::buffer(bytes), flags); }).has_value();
}

inline bool SendFront(zmq::socket_t& socket, const PieceQueue& queue) {
  zmq::message_t frame(queue.FrontSize());
  queue.CopyFront(frame.data<char>());
  return Uninterrupted([&] { return socket.send(frame, zmq::send_flags::dontwait); }).has_value();
}

// Returns the frames of the next ZeroMQ message without blocking, or no frames if none has arrived.
inline std::vector<zmq::message_t> ReceiveFrames(zmq::socket_t& socket) {
  std::vector<zmq::message_t> frames;
  for (bool more = true; more;) {
    zmq::message_t frame;
    if (!Uninterrupted([&] { return socket.recv(frame, zmq::recv_flags::dontwait); })) break;
    more = frame.more();
    frames.push_back(std::move(frame));
  }
  return frames;
}

inline zmq::socket_t NewSocket(zmq::context_t& context, zmq::socket_type type) {
  zmq::socket_t socket(context, type);
  socket.set(zmq::sockopt::linger, 0);
  return socket;
}

inline zmq::socket_t NewFarmSocket(zmq::context_t& context, zmq::socket_type type,
                                   const std::string& endpoint) {
  constexpr int kFrames = kWindowBytes / kChunkBytes;
  constexpr int kCurveOverhead = 64;
  constexpr int kProbeSeconds = 5;
  constexpr int kDeadAfterMilliseconds = 30'000;
  zmq::socket_t socket = NewSocket(context, type);
  socket.set(zmq::sockopt::maxmsgsize, int64_t{kMaxFrameBytes + kCurveOverhead});
  socket.set(zmq::sockopt::sndhwm, kFrames);
  socket.set(zmq::sockopt::rcvhwm, kFrames);
  socket.set(zmq::sockopt::ipv6, endpoint.find('[') != std::string::npos);
  // A host that vanishes does not close its connections, so keepalive probes must detect it.
  socket.set(zmq::sockopt::tcp_keepalive, 1);
  socket.set(zmq::sockopt::tcp_keepalive_idle, kProbeSeconds);
  socket.set(zmq::sockopt::tcp_keepalive_intvl, kProbeSeconds);
  socket.set(zmq::sockopt::tcp_maxrt, kDeadAfterMilliseconds);
  return socket;
}

// Waits for sockets, in a way that another thread can cut short.
class Waiter {
 public:
  // Returns false after the timeout, on a signal, or when woken.
  bool Wait(std::vector<zmq_pollitem_t> items, std::chrono::milliseconds timeout) {
    items.push_back({nullptr, wake_.get(), ZMQ_POLLIN, 0});
    if (zmq_poll(items.data(), std::ssize(items), std::max<int64_t>(timeout.count(), 0)) <= 0)
      return false;
    eventfd_t count = 0;
    return items.back().revents == 0 || eventfd_read(wake_.get(), &count) != 0;
  }
  void Wake() { eventfd_write(wake_.get(), 1); }

 private:
  kj::AutoCloseFd wake_{eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)};
};

}  // namespace kiln::protocol
