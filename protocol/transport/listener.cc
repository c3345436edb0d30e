#include "protocol/transport/listener.h"

#include <array>
#include <map>

#include "protocol/transport/address.h"
#include "protocol/transport/zeromq.h"

namespace kiln::protocol {
namespace {

using Clock = std::chrono::steady_clock;

// A ROUTER socket cannot wait for room in one peer's queue, so sends are retried at this interval.
constexpr std::chrono::milliseconds kRetryInterval(1);
constexpr std::chrono::minutes kLongestGapInAMessage(2);
constexpr size_t kMaxQueuedBytes = kMaxMessageBytes + 4 * kWindowBytes;
constexpr int kBacklog = 4096;
constexpr size_t kKeyBytes = 32;

// A listening socket, and how the peers that connect to it are authenticated.
struct Door {
  zmq::socket_t socket;
  Peer::Proof proof;
};

// A message that has partly arrived, and the time of its latest piece.
struct Arriving {
  PieceJoiner joiner;
  Clock::time_point heard;
};

std::string Z85(const zmq::message_t& key) {
  std::array<char, kKeyBytes * 5 / 4 + 1> text{};
  if (key.size() == kKeyBytes) zmq_z85_encode(text.data(), key.data<uint8_t>(), key.size());
  return text.data();
}

}  // namespace

// A peer's name is the number of its door, as one byte, and then its routing id.
struct Listener::State {
  std::string Open(const std::string& endpoint, Peer::Proof proof,
                   const std::string& secret_key = "") try {
    zmq::socket_t socket = NewFarmSocket(context, zmq::socket_type::router, endpoint);
    socket.set(zmq::sockopt::router_mandatory, true);
    socket.set(zmq::sockopt::router_handover, true);
    socket.set(zmq::sockopt::backlog, kBacklog);
    if (proof == Peer::Proof::kKey) {
      socket.set(zmq::sockopt::curve_server, true);
      socket.set(zmq::sockopt::curve_secretkey, secret_key);
      socket.set(zmq::sockopt::zap_domain, "kiln");
    }
    socket.bind(endpoint);
    return doors.emplace_back(std::move(socket), proof).socket.get(zmq::sockopt::last_endpoint);
  } catch (const zmq::error_t& error) {
    throw Transient("cannot listen on ", endpoint, ": ", error.what());
  }

  // Answers ZAP authentication requests (ZeroMQ's RFC 27). Their frames are the version, id,
  // domain, address, identity, mechanism and key.
  void AnswerHandshakes() {
    for (std::vector<zmq::message_t> asked; zap && !(asked = ReceiveFrames(zap)).empty();) {
      const std::string key =
          asked.size() == 7 && asked[5].to_string_view() == "CURVE" ? Z85(asked[6]) : "";
      const std::optional<bool> admitted = key.empty() ? false : admit(key);
      const char* verdict = admitted == true ? "200" : "400";
      const std::array<std::string_view, 5> parts = {"1.0", asked.at(1).to_string_view(),
                                                     admitted ? verdict : "300", "", key};
      for (const std::string_view part : parts) SendFrame(zap, part, true);
      SendFrame(zap, "");
    }
  }

  // Returns false if the peer is gone.
  bool SendQueued(const std::string& peer, PieceQueue& queue) try {
    zmq::socket_t& socket = doors.at(peer.at(0)).socket;
    for (; !queue.empty() && SendFrame(socket, std::string_view(peer).substr(1), true); queue.Pop())
      SendFront(socket, queue);
    return true;
  } catch (const zmq::error_t& error) {
    if (error.num() == EHOSTUNREACH) return false;
    throw Transient("cannot send: ", error.what());
  }

  std::optional<Received> ReceiveAt(size_t door) {
    std::vector<zmq::message_t> frames = ReceiveFrames(doors[door].socket);
    if (frames.size() < 2) return std::nullopt;
    Received received{{static_cast<char>(door) + frames[0].to_string(), doors[door].proof}};
    if (received.peer.proof == Peer::Proof::kKey)
      received.peer.public_key = frames[1].gets("User-Id");
    // The lookup includes the public key, so that no peer can add to a message that another has
    // begun.
    const auto entry = arriving.try_emplace(received.peer.public_key + received.peer.name).first;
    entry->second.heard = Clock::now();
    try {
      received.message = entry->second.joiner.Add(frames[1].to_string_view());
    } catch (const Error&) {
      // The coordinator refuses an empty message, and its answer tells a peer of another protocol
      // version which version this is.
      received.message = "";
      entry->second.joiner = {};
    }
    if (!entry->second.joiner.halfway()) arriving.erase(entry);
    return received;
  }

  void Tidy() {
    next_tidying = Clock::now() + kRetryInterval;
    AnswerHandshakes();
    for (auto entry = queues.begin(); entry != queues.end();) {
      const bool waiting = SendQueued(entry->first, entry->second) && !entry->second.empty();
      entry = waiting ? std::next(entry) : queues.erase(entry);
    }
    std::erase_if(arriving, [&](const auto& entry) {
      return next_tidying - entry.second.heard > kLongestGapInAMessage;
    });
  }

  zmq::context_t context;
  zmq::socket_t zap;
  std::vector<Door> doors;
  Admit admit;
  Waiter waiter;
  std::map<std::string, PieceQueue> queues;
  std::map<std::string, Arriving> arriving;
  size_t turn = 0;
  Clock::time_point next_tidying;
};

Listener::Listener() : state_(std::make_unique<State>()) {}
Listener::~Listener() = default;

void Listener::ListenInFolder(const std::string& endpoint) {
  state_->Open(endpoint, Peer::Proof::kFolder);
}

std::string Listener::ListenOnLoopback(const std::string& endpoint) {
  Require(Address::FromEndpoint(endpoint).IsLoopback(), endpoint, " is not a loopback address");
  return state_->Open(endpoint, Peer::Proof::kLoopback);
}

// Without a ZAP handler, CURVE would admit any key. The handler is therefore created before the
// socket, and destroyed after it.
std::string Listener::ListenWithKeys(const std::string& endpoint, const std::string& secret_key,
                                     Admit admit) {
  state_->admit = std::move(admit);
  state_->zap = NewSocket(state_->context, zmq::socket_type::rep);
  state_->zap.bind("inproc://zeromq.zap.01");
  return state_->Open(endpoint, Peer::Proof::kKey, secret_key);
}

bool Listener::Send(const std::string& peer, std::string message) {
  const auto entry = state_->queues.try_emplace(peer).first;
  PieceQueue& queue = entry->second;
  if (queue.bytes() + message.size() > kMaxQueuedBytes) return false;
  queue.Push(std::move(message));
  const bool there = state_->SendQueued(peer, queue);
  if (!there || queue.empty()) state_->queues.erase(entry);
  return there;
}

std::optional<Received> Listener::Receive(std::chrono::milliseconds timeout) {
  if (Clock::now() >= state_->next_tidying) state_->Tidy();
  for (bool waited = false;; waited = true) {
    for (size_t tried = 0; tried < state_->doors.size(); ++tried) {
      if (std::optional<Received> received =
              state_->ReceiveAt(state_->turn++ % state_->doors.size()))
        return received;
    }
    if (waited) return std::nullopt;
    std::vector<zmq_pollitem_t> items;
    for (Door& door : state_->doors) items.push_back({door.socket.handle(), 0, ZMQ_POLLIN, 0});
    if (state_->zap) items.push_back({state_->zap.handle(), 0, ZMQ_POLLIN, 0});
    if (!state_->waiter.Wait(items, state_->queues.empty() ? timeout : kRetryInterval))
      return std::nullopt;
    state_->AnswerHandshakes();
  }
}

void Listener::Wake() { state_->waiter.Wake(); }

}  // namespace kiln::protocol
