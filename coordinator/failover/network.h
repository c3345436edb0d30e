#pragma once

// The hosts of a simulated farm, and the connections of its peers.

#include <deque>
#include <map>
#include <memory>
#include <string>

#include "coordinator/failover/fake_engines.h"
#include "coordinator/member.h"
#include "coordinator/testing/rig.h"

namespace kiln::coordinator::failover {

// All peers have one admin's key.
inline constexpr const char* kPublicKey = "0123456789012345678901234567890123456789";

// A machine with a coordinator. Each time is when that fault of it ends.
struct Host {
  std::filesystem::path folder;
  std::unique_ptr<FakeLedger> ledger;
  std::unique_ptr<Member> member;  // Null while it is down.
  uint64_t boots = 0;
  // What peers have sent. It stays here through a pause or a partition, even if they have left.
  std::deque<protocol::Received> inbox;
  Time down{};
  Time paused{};
  Time cut_from_peers{};
  Time cut_from_ledger{};
  Time cut_from_bucket{};
  bool is_dying = false;    // Nothing that it does gets out.
  bool is_running = false;  // Whether the simulation is inside one of its calls.
};

// A client's or a worker's connection. It follows the leader as protocol::Connection does, and
// repeats its request as client::Farm does.
class Peer {
 public:
  Peer(std::string name, std::deque<Host>& hosts, const Time& now, Time patience, bool sends_term)
      : name_(std::move(name)),
        hosts_(hosts),
        now_(now),
        patience_(patience),
        sends_term_(sends_term) {}

  // Takes a message of a host. Returns false unless it is connected there.
  bool Deliver(const Host& from, std::string message) {
    if (&from != &host() || boot_ != from.boots) return false;
    inbox_.push_back(std::move(message));
    return true;
  }

  // Returns the jobs that have come.
  std::vector<rig::Answer> Poll() {
    std::vector<rig::Answer> jobs;
    bool moves = boot_ != host().boots || !host().member || now_ - heard_ > patience_;
    for (; !moves && now_ >= host().cut_from_peers && !inbox_.empty(); inbox_.pop_front()) {
      rig::Answer message(std::move(inbox_.front()));
      heard_ = now_;
      if (message->isStanding()) {
        moves = message->getStanding().getTurnsAway();
        const uint64_t term = message->getStanding().getTerm();
        if (std::exchange(term_, term) != term && !moves) Resend();
      } else if (message->isJob()) {
        jobs.push_back(std::move(message));
      } else if (message->getCall() == calls_ && request_) {
        request_.reset();
        answer_.emplace(std::move(message));
      }
    }
    if (moves) MoveTo((at_ + 1) % hosts_.size());
    return jobs;
  }

  void MoveTo(size_t index) {
    at_ = index;
    boot_ = host().boots;
    heard_ = now_;
    inbox_.clear();
    Resend();
  }

  // Sends a message that is not repeated.
  void Tell(const rig::Filler& fill) {
    Draft<schema::ToCoordinator> message;
    fill(*message);
    Send(message.Bytes());
  }

  // Ends once `answer` has the request's.
  artifacts::Task Ask(rig::Filler fill) {
    answer_.reset();
    fill(*request_.emplace());
    (*request_)->setCall(++calls_);
    Resend();
    while (!answer_) co_yield artifacts::Task::Pause();
  }
  schema::FromCoordinator::Reader answer() const { return *answer_.value(); }

  // Returns what it waits for, for the message of a failure.
  std::string Describe() {
    return Cat(name_, " at host ", at_, ": ",
               request_ ? (*request_)->toString().flatten().cStr() : "idle");
  }
  const std::string& name() const { return name_; }

 private:
  Host& host() { return hosts_[at_]; }

  void Send(std::string message) {
    if (host().member && boot_ == host().boots)
      host().inbox.push_back(
          {{name_, protocol::Peer::Proof::kKey, kPublicKey}, std::move(message)});
  }

  void Resend() {
    if (!request_) return;
    (*request_)->setTerm(sends_term_ ? term_ : 0);
    Send(request_->Bytes());
  }

  std::string name_;
  std::deque<Host>& hosts_;
  const Time& now_;
  Time patience_;
  bool sends_term_;
  size_t at_ = 0;
  uint64_t boot_ = 0;
  uint64_t term_ = 0;
  Time heard_{};
  std::deque<std::string> inbox_;
  uint64_t calls_ = 0;
  std::optional<Draft<schema::ToCoordinator>> request_;
  std::optional<rig::Answer> answer_;
};

}  // namespace kiln::coordinator::failover
