#include "protocol/transport/connection.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "base/message.h"
#include "protocol/transport/dealer.h"

namespace kiln::protocol {
namespace {

using Clock = std::chrono::steady_clock;

constexpr int kFailedHandshakesPerProbe = 3;
constexpr int kGreetingsBeforeGivingUp = 3;
constexpr std::chrono::seconds kTimePerFamily(1);

// A coordinator that is paused or cut off neither answers a handshake nor refuses it. An address
// gets more time for one with each that has run out, up to this.
constexpr std::chrono::milliseconds kLongestHandshake(4000);
constexpr std::chrono::milliseconds kFirstPatience(3000);
constexpr std::chrono::milliseconds kShortestPauseBeforeMoving(10);
constexpr std::chrono::milliseconds kLongestPauseBeforeMoving(400);
// Longer messages are not looked into, since they are no Standing.
constexpr size_t kLongestStanding = 4096;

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
    if (term != standing.getTerm()) {
      term = standing.getTerm();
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
