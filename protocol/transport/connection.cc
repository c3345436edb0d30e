#include "protocol/transport/connection.h"

#include <algorithm>
#include <cstring>
#include <mutex>
#include <utility>

#include "base/message.h"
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

// A coordinator that is paused or cut off neither answers a handshake nor refuses it. Each address
// gets the first time for one, and more with each that has run out, up to the second.
constexpr std::chrono::milliseconds kShortestHandshake(1000);
constexpr std::chrono::milliseconds kLongestHandshake(4000);
constexpr std::chrono::milliseconds kFirstPatience(3000);
constexpr std::chrono::milliseconds kShortestPauseBeforeMoving(10);
constexpr std::chrono::milliseconds kLongestPauseBeforeMoving(400);
// Longer messages are not looked into, since they are no Standing.
constexpr size_t kLongestStanding = 4096;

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

// One of the places where a coordinator may be.
struct Place {
  std::string endpoint;
  bool is_name = false;
  bool ipv6 = false;
  std::chrono::milliseconds handshake = kShortestHandshake;
};

std::vector<Place> PlacesOf(const std::string& endpoints) {
  if (endpoints.starts_with("ipc:")) return {{endpoints}};
  std::vector<Place> places;
  for (const Address& address : Address::FromEndpoints(endpoints)) {
    const std::string endpoint = address.Endpoint();
    places.push_back({endpoint, Address::FromEndpoint(endpoint).IsName(),
                      endpoint.find('[') != std::string::npos});
  }
  return places;
}

// A socket that connects to one place, and the monitor of its events.
struct Dealer {
  Dealer(zmq::context_t& context, const Place& place, const Route& route, const std::string& name,
         bool reports_retries) try
      : monitor(NewSocket(context, zmq::socket_type::pair)),
        socket(NewFarmSocket(context, zmq::socket_type::dealer, place.endpoint)) {
    socket.set(zmq::sockopt::routing_id, name);
    socket.set(zmq::sockopt::ipv6, place.ipv6);
    const bool is_local = place.endpoint.starts_with("ipc:");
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
    const int wanted = ZMQ_EVENT_DISCONNECTED | ZMQ_EVENT_HANDSHAKE_SUCCEEDED |
                       ZMQ_EVENT_HANDSHAKE_FAILED_AUTH | ZMQ_EVENT_HANDSHAKE_FAILED_PROTOCOL |
                       ZMQ_EVENT_HANDSHAKE_FAILED_NO_DETAIL |
                       (reports_retries ? ZMQ_EVENT_CONNECT_RETRIED : 0);
    if (zmq_socket_monitor(socket.handle(), events.c_str(), wanted) != 0) throw zmq::error_t();
    // A full queue of events would block ZeroMQ's thread.
    monitor.set(zmq::sockopt::rcvhwm, 0);
    Uninterrupted([&] { monitor.connect(events); });
    Uninterrupted([&] { socket.connect(place.endpoint); });
  } catch (const zmq::error_t& error) {
    throw Transient("cannot connect to ", place.endpoint, ": ", error.what());
  }

  // ZeroMQ's thread would wait for ever to report an event to a monitor that has closed.
  ~Dealer() { zmq_socket_monitor(socket.handle(), nullptr, 0); }

  zmq::socket_t monitor;
  zmq::socket_t socket;
};

}  // namespace

std::string PeerName(const std::string& kind) { return kind + "-" + RandomName() + RandomName(); }

struct Connection::State {
  Place& place() { return places[current]; }
  bool has_standbys() const { return places.size() > 1 || term != 0; }

  void Open() {
    dealer.emplace(*context, place(), route, name, place().is_name || places.size() > 1);
    heard = Clock::now();
    connected = has_connected = false;
    move_at.reset();
  }

  void Move() {
    if (!has_connected && place().is_name) place().ipv6 = !place().ipv6;
    current = (current + 1) % places.size();
    queue = {};
    joiner = {};
    Open();
  }

  // The pauses grow while no coordinator leads, since each move costs one of them a handshake.
  void MoveSoon() {
    if (move_at) return;
    move_at = Clock::now() + pause;
    pause = std::min(2 * pause, kLongestPauseBeforeMoving);
  }

  Clock::time_point TimeToMove() {
    if (!has_standbys()) return Clock::time_point::max();
    return move_at.value_or(heard + (connected ? patience : place().handshake));
  }

  void MoveIfDue() {
    if (Clock::now() < TimeToMove()) return;
    if (!move_at && !connected)
      place().handshake = std::min(place().handshake + kShortestHandshake / 4, kLongestHandshake);
    Move();
  }

  void NoteStanding(std::string_view message) {
    if (message.size() > kLongestStanding) return;
    const Parsed<schema::FromCoordinator> parsed(message);
    if (!parsed->isStanding()) return;
    const schema::Standing::Reader standing = parsed->getStanding();
    patience = std::chrono::milliseconds(standing.getPatience());
    if (std::exchange(term, standing.getTerm()) != term) {
      reconnected = true;
      move_at.reset();
    }
    if (standing.getTurnsAway()) return MoveSoon();
    if (Clock::now() - connected_at > patience) pause = kShortestPauseBeforeMoving;
  }

  void SendQueued() {
    while (!queue.empty() && SendFront(dealer->socket, queue)) queue.Pop();
  }

  // ZeroMQ looks a name up in one address family, and tries only the first address that it finds.
  // A name may have addresses of both, with the coordinator behind just one, so they take turns.
  void TryOtherFamily() {
    next_family = Clock::now() + kTimePerFamily;
    Uninterrupted([&] { dealer->socket.disconnect(place().endpoint); });
    place().ipv6 = !place().ipv6;
    dealer->socket.set(zmq::sockopt::ipv6, place().ipv6);
    Uninterrupted([&] { dealer->socket.connect(place().endpoint); });
  }

  void TakeEvents() {
    bool retrying = false;
    for (std::vector<zmq::message_t> frames; !(frames = ReceiveFrames(dealer->monitor)).empty();) {
      uint16_t event = 0;
      std::memcpy(&event, frames[0].data(), sizeof(event));
      if (connected) next_family = Clock::now() + kTimePerFamily;
      connected = event == ZMQ_EVENT_HANDSHAKE_SUCCEEDED;
      if (event == ZMQ_EVENT_HANDSHAKE_FAILED_AUTH)
        throw Transient("the farm at ", place().endpoint,
                        " refused the key: it is unknown there, or revoked");
      if (connected) {
        reconnected = has_connected = true;
        heard = connected_at = Clock::now();
        move_at.reset();
        place().handshake = kShortestHandshake;
        failed_handshakes = greetings = 0;
        probe.reset();
        joiner = {};
      } else if (event == ZMQ_EVENT_CONNECT_RETRIED) {
        retrying = true;
      } else if (event != ZMQ_EVENT_DISCONNECTED) {
        ++failed_handshakes;
        failed_at = place();
      }
      // ZeroMQ does not reconnect after this event.
      if (event == ZMQ_EVENT_HANDSHAKE_FAILED_PROTOCOL) {
        throw Transient("cannot agree on security with ", place().endpoint,
                        "; a coordinator and its peers must all have keys, or all have --no-auth");
      }
      if (!connected && has_standbys()) MoveSoon();
    }
    if (retrying && !connected && !has_standbys() && Clock::now() >= next_family) TryOtherFamily();
  }

  bool Wait(Clock::time_point deadline, int events) {
    const auto wanted = static_cast<int16_t>(queue.empty() ? events : events | ZMQ_POLLOUT);
    return waiter.Wait(
        {{dealer->socket.handle(), 0, wanted, 0}, {dealer->monitor.handle(), 0, ZMQ_POLLIN, 0}},
        std::chrono::ceil<std::chrono::milliseconds>(deadline - Clock::now()));
  }

  Route route;
  std::string name;
  std::vector<Place> places = PlacesOf(route.endpoint);
  size_t current = 0;
  std::shared_ptr<zmq::context_t> context = SharedContext();
  std::optional<Dealer> dealer;
  Waiter waiter;
  PieceQueue queue;
  PieceJoiner joiner;
  bool connected = false;
  bool has_connected = false;  // With this dealer.
  bool reconnected = false;
  Clock::time_point next_family;

  uint64_t term = 0;
  Clock::time_point connected_at;
  Clock::time_point heard;  // Or when the dealer was made, if that is later.
  std::chrono::milliseconds patience = kFirstPatience;
  std::chrono::milliseconds pause = kShortestPauseBeforeMoving;
  std::optional<Clock::time_point> move_at;

  int failed_handshakes = 0;  // Since the last probe.
  Place failed_at;
  std::optional<GreetingProbe> probe;
  int greetings = 0;  // The probes in a row that were greeted.
};

Connection::Connection(const Route& route, const std::string& name)
    : state_(std::make_unique<State>(route, name)) {
  state_->Open();
}

Connection::~Connection() = default;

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
    for (std::vector<zmq::message_t> frames;
         !(frames = ReceiveFrames(state_->dealer->socket)).empty();) {
      state_->heard = Clock::now();
      std::optional<std::string> message = state_->joiner.Add(frames[0].to_string_view());
      if (!message) continue;
      state_->NoteStanding(*message);
      return message;
    }
    state_->MoveIfDue();
  } while (state_->Wait(std::min(deadline, state_->TimeToMove()), ZMQ_POLLIN) ||
           Clock::now() >= state_->TimeToMove());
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
    state_->dealer->socket.set(zmq::sockopt::linger, static_cast<int>(longest.count()));
}

void Connection::RequireHandshake() const {
  State& state = *state_;
  if (state.failed_handshakes < kFailedHandshakesPerProbe) return;
  if (!state.probe) {
    Uninterrupted([&] {
      state.probe.emplace(*state.context, state.failed_at.endpoint, state.failed_at.ipv6);
    });
  }
  const std::optional<bool> greeted = state.probe->Greeted();
  if (!greeted) return;
  state.probe.reset();
  state.failed_handshakes = 0;
  state.greetings = *greeted ? state.greetings + 1 : 0;
  if (state.greetings < kGreetingsBeforeGivingUp) return;
  throw Transient("the handshake with ", state.failed_at.endpoint,
                  " fails; the key may be for another farm, or only one side may have --no-auth");
}

bool Connection::connected() const { return state_->connected; }
bool Connection::TakeReconnected() { return std::exchange(state_->reconnected, false); }
uint64_t Connection::term() const { return state_->term; }
void Connection::Move() { state_->Move(); }

bool Connection::receiving() const { return state_->joiner.halfway(); }
void Connection::Wake() { state_->waiter.Wake(); }

}  // namespace kiln::protocol
