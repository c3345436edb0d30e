#include "protocol/socket.h"

#include <kj/io.h>
#include <sys/eventfd.h>

#include <array>
#include <random>
#include <zmq.hpp>

#include "protocol/error.h"

namespace kiln {
namespace {

constexpr int kReconnectMilliseconds = 5;
constexpr int kSlowestReconnectMilliseconds = 100;

// ZeroMQ gives up a call, even one that does not block, when a signal arrives.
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

}  // namespace

struct Socket::State {
  explicit State(zmq::socket_type type)
      : listening(type == zmq::socket_type::router), socket(context, type) {
    socket.set(zmq::sockopt::linger, 0);
    socket.set(zmq::sockopt::maxmsgsize, kMaxMessageBytes);
    // Leases and the client's window bound what is in flight; a mark would drop messages.
    socket.set(zmq::sockopt::sndhwm, 0);
    socket.set(zmq::sockopt::rcvhwm, 0);
  }

  void SendFrame(std::string_view bytes, zmq::send_flags flags = zmq::send_flags::none) {
    Uninterrupted([&] { return socket.send(zmq::buffer(bytes), flags); });
  }

  bool listening;
  zmq::context_t context;
  zmq::socket_t socket;
  kj::AutoCloseFd wake{eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)};
};

Socket::Socket(std::unique_ptr<State> state) : state_(std::move(state)) {}
Socket::Socket(Socket&&) noexcept = default;
Socket::~Socket() = default;

Socket Socket::Listen(const std::string& endpoint) try {
  auto state = std::make_unique<State>(zmq::socket_type::router);
  state->socket.set(zmq::sockopt::router_mandatory, true);
  state->socket.set(zmq::sockopt::router_handover, true);
  state->socket.bind(endpoint);
  return Socket(std::move(state));
} catch (const zmq::error_t& error) {
  throw Transient("cannot listen on ", endpoint, ": ", error.what());
}

Socket Socket::Connect(const std::string& endpoint, const std::string& name) try {
  auto state = std::make_unique<State>(zmq::socket_type::dealer);
  state->socket.set(zmq::sockopt::routing_id, name);
  state->socket.set(zmq::sockopt::reconnect_ivl, kReconnectMilliseconds);
  state->socket.set(zmq::sockopt::reconnect_ivl_max, kSlowestReconnectMilliseconds);
  state->socket.connect(endpoint);
  return Socket(std::move(state));
} catch (const zmq::error_t& error) {
  throw Transient("cannot connect to ", endpoint, ": ", error.what());
}

void Socket::Send(std::string_view bytes) { state_->SendFrame(bytes); }

bool Socket::SendTo(const std::string& peer, std::string_view bytes) try {
  state_->SendFrame(peer, zmq::send_flags::sndmore);
  state_->SendFrame(bytes);
  return true;
} catch (const zmq::error_t& error) {
  if (error.num() == EHOSTUNREACH) return false;
  throw Transient("cannot send: ", error.what());
}

std::optional<Received> Socket::Receive(std::chrono::milliseconds timeout) {
  std::array<zmq_pollitem_t, 2> items = {
      {{state_->socket.handle(), 0, ZMQ_POLLIN, 0}, {nullptr, state_->wake.get(), ZMQ_POLLIN, 0}}};
  if (zmq_poll(items.data(), items.size(), timeout.count()) <= 0) return std::nullopt;
  if (items[1].revents != 0) {
    eventfd_t count = 0;
    eventfd_read(state_->wake.get(), &count);
    return std::nullopt;
  }
  Received received;
  zmq::message_t frame;
  const auto next = [&] { Uninterrupted([&] { return state_->socket.recv(frame); }); };
  if (state_->listening) {
    next();
    received.peer = frame.to_string();
  }
  next();
  received.bytes = frame.to_string();
  while (frame.more()) next();
  return received;
}

void Socket::FlushOnClose(std::chrono::milliseconds longest) {
  state_->socket.set(zmq::sockopt::linger, static_cast<int>(longest.count()));
}

void Socket::Wake() { eventfd_write(state_->wake.get(), 1); }

uint64_t RandomId() {
  std::random_device device;
  return std::uniform_int_distribution<uint64_t>(1)(device);
}

}  // namespace kiln
