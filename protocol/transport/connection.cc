#include "protocol/transport/connection.h"

#include <cstring>
#include <mutex>
#include <utility>

#include "protocol/transport/zeromq.h"

namespace kiln::protocol {
namespace {

using Clock = std::chrono::steady_clock;

constexpr int kLocalReconnectMilliseconds = 5;
// ZeroMQ does not back off from a peer that accepts and then hangs up, as a load balancer does.
constexpr int kReconnectMilliseconds = 50;
constexpr int kSlowestLocalReconnectMilliseconds = 100;
constexpr int kSlowestReconnectMilliseconds = 1000;
constexpr int kConnectMilliseconds = 3000;
constexpr int kFailedHandshakesPerProbe = 3;
constexpr int kGreetingsBeforeGivingUp = 3;
constexpr std::chrono::seconds kTimePerFamily(1);

// Each context has two threads, so the connections of a process share one.
std::shared_ptr<zmq::context_t> SharedContext() {
  static std::mutex mutex;
  static std::weak_ptr<zmq::context_t> current;
  const std::scoped_lock lock(mutex);
  std::shared_ptr<zmq::context_t> context = current.lock();
  if (!context) current = context = std::make_shared<zmq::context_t>();
  return context;
}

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

}  // namespace

std::string PeerName(const std::string& kind) { return kind + "-" + RandomName() + RandomName(); }

struct Connection::State {
  void SendQueued() {
    while (!queue.empty() && SendFront(socket, queue)) queue.Pop();
  }

  // ZeroMQ looks a name up in one address family, and tries only the first address that it finds.
  // A name may have addresses of both, with the coordinator behind just one, so they take turns.
  void TryOtherFamily() {
    next_family = Clock::now() + kTimePerFamily;
    Uninterrupted([&] { socket.disconnect(endpoint); });
    socket.set(zmq::sockopt::ipv6, socket.get(zmq::sockopt::ipv6) == 0);
    Uninterrupted([&] { socket.connect(endpoint); });
  }

  void TakeEvents() {
    bool retrying = false;
    for (std::vector<zmq::message_t> frames; !(frames = ReceiveFrames(monitor)).empty();) {
      uint16_t event = 0;
      std::memcpy(&event, frames[0].data(), sizeof(event));
      if (connected) next_family = Clock::now() + kTimePerFamily;
      connected = event == ZMQ_EVENT_HANDSHAKE_SUCCEEDED;
      if (event == ZMQ_EVENT_HANDSHAKE_FAILED_AUTH)
        throw Transient("the farm at ", endpoint,
                        " refused the key: it is unknown there, or revoked");
      if (connected) {
        reconnected = true;
        failed_handshakes = greetings = 0;
        probe.reset();
        joiner = {};
      } else if (event == ZMQ_EVENT_CONNECT_RETRIED) {
        retrying = true;
      } else if (event != ZMQ_EVENT_DISCONNECTED) {
        ++failed_handshakes;
        failed_over_ipv6 = socket.get(zmq::sockopt::ipv6) != 0;
      }
      // ZeroMQ does not reconnect after this event.
      if (event == ZMQ_EVENT_HANDSHAKE_FAILED_PROTOCOL) {
        throw Transient("cannot agree on security with ", endpoint,
                        "; a coordinator and its peers must all have keys, or all have --no-auth");
      }
    }
    if (retrying && !connected && is_name && Clock::now() >= next_family) TryOtherFamily();
  }

  bool Wait(Clock::time_point deadline, int events) {
    const auto wanted = static_cast<int16_t>(queue.empty() ? events : events | ZMQ_POLLOUT);
    return waiter.Wait({{socket.handle(), 0, wanted, 0}, {monitor.handle(), 0, ZMQ_POLLIN, 0}},
                       std::chrono::ceil<std::chrono::milliseconds>(deadline - Clock::now()));
  }

  std::string endpoint;
  std::shared_ptr<zmq::context_t> context = SharedContext();
  zmq::socket_t monitor = NewSocket(*context, zmq::socket_type::pair);
  zmq::socket_t socket = NewFarmSocket(*context, zmq::socket_type::dealer, endpoint);
  Waiter waiter;
  PieceQueue queue;
  PieceJoiner joiner;
  bool connected = false;
  bool reconnected = false;
  bool is_name = endpoint.starts_with("tcp:") && Address::FromEndpoint(endpoint).IsName();
  Clock::time_point next_family;
  int failed_handshakes = 0;  // Since the last probe.
  bool failed_over_ipv6 = false;
  std::optional<GreetingProbe> probe;
  int greetings = 0;  // The probes in a row that were greeted.
};

Connection::Connection(const Route& route, const std::string& name) try
    : state_(std::make_unique<State>(route.endpoint)) {
  zmq::socket_t& socket = state_->socket;
  socket.set(zmq::sockopt::routing_id, name);
  const bool is_local = route.endpoint.starts_with("ipc:");
  socket.set(zmq::sockopt::reconnect_ivl,
             is_local ? kLocalReconnectMilliseconds : kReconnectMilliseconds);
  socket.set(zmq::sockopt::reconnect_ivl_max,
             is_local ? kSlowestLocalReconnectMilliseconds : kSlowestReconnectMilliseconds);
  socket.set(zmq::sockopt::connect_timeout, kConnectMilliseconds);
  if (!route.farm_key.empty()) {
    socket.set(zmq::sockopt::curve_serverkey, route.farm_key);
    socket.set(zmq::sockopt::curve_publickey, route.own.public_key);
    socket.set(zmq::sockopt::curve_secretkey, route.own.secret_key);
  }
  const std::string events = "inproc://events-" + RandomName();
  if (zmq_socket_monitor(socket.handle(), events.c_str(),
                         ZMQ_EVENT_DISCONNECTED | ZMQ_EVENT_HANDSHAKE_SUCCEEDED |
                             ZMQ_EVENT_HANDSHAKE_FAILED_AUTH | ZMQ_EVENT_HANDSHAKE_FAILED_PROTOCOL |
                             ZMQ_EVENT_HANDSHAKE_FAILED_NO_DETAIL |
                             (state_->is_name ? ZMQ_EVENT_CONNECT_RETRIED : 0)) != 0)
    throw zmq::error_t();
  // A full queue of events would block ZeroMQ's thread.
  state_->monitor.set(zmq::sockopt::rcvhwm, 0);
  state_->monitor.connect(events);
  socket.connect(route.endpoint);
} catch (const zmq::error_t& error) {
  throw Transient("cannot connect to ", route.endpoint, ": ", error.what());
}

// ZeroMQ's thread would wait for ever to report an event to a monitor that has closed.
Connection::~Connection() { zmq_socket_monitor(state_->socket.handle(), nullptr, 0); }

void Connection::Send(std::string message) {
  state_->queue.Push(std::move(message));
  state_->SendQueued();
}

std::optional<std::string> Connection::Receive(std::chrono::milliseconds timeout) {
  const Clock::time_point deadline = Clock::now() + timeout;
  do {
    state_->TakeEvents();
    if (state_->reconnected) break;
    state_->SendQueued();
    for (std::vector<zmq::message_t> frames; !(frames = ReceiveFrames(state_->socket)).empty();) {
      if (std::optional<std::string> message = state_->joiner.Add(frames[0].to_string_view()))
        return message;
    }
  } while (state_->Wait(deadline, ZMQ_POLLIN));
  return std::nullopt;
}

void Connection::Flush(std::chrono::milliseconds longest) {
  const Clock::time_point deadline = Clock::now() + longest;
  while (state_->connected && !state_->queue.empty() && Clock::now() < deadline) {
    state_->Wait(deadline, 0);
    state_->TakeEvents();
    state_->SendQueued();
  }
  if (state_->connected)
    state_->socket.set(zmq::sockopt::linger, static_cast<int>(longest.count()));
}

void Connection::RequireHandshake() const {
  State& state = *state_;
  if (state.failed_handshakes < kFailedHandshakesPerProbe) return;
  if (!state.probe) {
    Uninterrupted(
        [&] { state.probe.emplace(*state.context, state.endpoint, state.failed_over_ipv6); });
  }
  const std::optional<bool> greeted = state.probe->Greeted();
  if (!greeted) return;
  state.probe.reset();
  state.failed_handshakes = 0;
  state.greetings = *greeted ? state.greetings + 1 : 0;
  if (state.greetings < kGreetingsBeforeGivingUp) return;
  throw Transient("the handshake with ", state_->endpoint,
                  " fails; the key may be for another farm, or only one side may have --no-auth");
}

bool Connection::connected() const { return state_->connected; }
bool Connection::TakeReconnected() { return std::exchange(state_->reconnected, false); }

bool Connection::receiving() const { return state_->joiner.halfway(); }
void Connection::Wake() { state_->waiter.Wake(); }

}  // namespace kiln::protocol
