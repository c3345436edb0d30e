#pragma once

#include <functional>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "base/message.h"
#include "coordinator/storage/background.h"
#include "protocol/schema/farm.capnp.h"
#include "protocol/transport/listener.h"

namespace kiln::coordinator {

class Calls;

// One request of a peer, which may be answered at once or later. Readers taken from its message
// stay valid until it has been answered.
class Call : public std::enable_shared_from_this<Call> {
 public:
  using Answer = schema::FromCoordinator::Builder;
  // A handler fills in the answer. If it throws, the call is refused with that error. But if the
  // error says to wait, the call is handled again later, from its start.
  using Handler = std::function<void(Answer)>;

  Call(Calls& calls, protocol::Peer peer, std::string message)
      : calls_(calls),
        peer_(std::move(peer)),
        bytes_(message.size()),
        message_(std::move(message)) {}

  const protocol::Peer& peer() const { return peer_; }
  schema::ToCoordinator::Reader message() const { return *message_; }

  // Runs a handler, and sends its answer unless the handler has called Then.
  void Run(const Handler& handler);
  // Puts the answer off. The returned function runs `next` as the call's handler, or refuses the
  // call if it is given an error.
  Done Then(Handler next = [](Answer) {});
  // Ends the call without an answer.
  void Drop();
  // Has the running handler's answer replaced by a whole message, which another thread has made.
  void AnswerWith(std::string message) { prepared_ = std::move(message); }

 private:
  friend class Calls;
  void Defer();

  Calls& calls_;
  protocol::Peer peer_;
  size_t bytes_;
  Parsed<schema::ToCoordinator> message_;
  int deferrals_ = 0;
  bool answered_ = false;
  bool parked_ = false;
  std::string prepared_;
};

// Decides whether a call is handled at all. It may also throw, to refuse it.
using Gate = std::function<bool(const Call&)>;

// Turns messages into calls, and keeps track of those that wait for their answers.
class Calls {
 public:
  using Handle = std::function<void(Call&, Call::Answer)>;

  // `before_refusal` is called before any call is refused, and must not throw.
  Calls(
      protocol::Sender send, Handle handle, std::function<void()> before_refusal = [] {})
      : send_(std::move(send)),
        handle_(std::move(handle)),
        before_refusal_(std::move(before_refusal)) {}

  // It does not throw, whatever the peer sent: a bad request is answered with a failure.
  void Receive(const protocol::Peer& peer, std::string message);
  // Handles the calls again that were told to wait.
  void RetryParked();
  // Tells the peers that wait for an answer that the coordinator is still there, and of any outage.
  void Reassure(const std::string& outage);
  bool has_waiting() const { return !waiting_.empty(); }
  uint64_t refused() const { return refused_; }

 private:
  friend class Call;
  struct Waiting {
    size_t calls = 0;
    size_t bytes = 0;
  };

  // Call this only inside a catch block.
  void WriteRefusal(Call::Answer answer);

  protocol::Sender send_;
  Handle handle_;
  std::function<void()> before_refusal_;
  std::map<std::string, Waiting> waiting_;  // By peer.
  std::vector<std::shared_ptr<Call>> parked_;
  uint64_t refused_ = 0;
};

}  // namespace kiln::coordinator
