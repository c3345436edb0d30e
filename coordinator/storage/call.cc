#include "coordinator/storage/call.h"

#include <set>

#include "base/log.h"
#include "protocol/schema/outcome.h"
#include "protocol/schema/outgoing.h"
#include "protocol/schema/wire.h"

namespace kiln::coordinator {
namespace {

// A client keeps within a window, but sends it again after it has reconnected.
constexpr size_t kMaxWaitingCalls = 4096;
constexpr size_t kMaxWaitingBytes = protocol::kMaxMessageBytes;

}  // namespace

void Calls::WriteRefusal(Call::Answer answer) try {
  throw;
} catch (const protocol::UnknownBuild& unknown) {
  answer.setUnknownBuild(unknown.id());
} catch (...) {
  const Error error = CurrentError();
  ++refused_;
  LogWarning("request refused", {{"error", error.what()}});
  protocol::WriteFailure(error, answer.initFailure());
}

void Calls::Receive(const protocol::Peer& peer, std::string message) try {
  const auto call = std::make_shared<Call>(*this, peer, std::move(message));
  call->Run([&](Call::Answer answer) {
    const auto found = waiting_.find(peer.name);
    if (found != waiting_.end() &&
        (found->second.calls >= kMaxWaitingCalls || found->second.bytes >= kMaxWaitingBytes))
      throw Transient("too many of this client's requests wait for their answers");
    handle_(*call, answer);
  });
} catch (...) {
  protocol::Outgoing<schema::FromCoordinator> reply;
  WriteRefusal(*reply);
  send_(peer.name, reply.Bytes());
}

void Calls::RetryParked() {
  for (const std::shared_ptr<Call>& call : std::exchange(parked_, {})) {
    call->parked_ = false;
    call->Run([&](Call::Answer answer) { handle_(*call, answer); });
  }
}

// A peer that comes back sends its calls again, so those of one that has gone need not stay parked.
void Calls::Reassure(const std::string& outage) {
  if (waiting_.empty()) return;
  protocol::Outgoing<schema::FromCoordinator> notice;
  notice->setNotification();
  if (!outage.empty()) notice->setOutage(outage);
  std::set<std::string> gone;
  for (const auto& [peer, waiting] : waiting_) {
    if (!send_(peer, notice.Bytes())) gone.insert(peer);
  }
  std::erase_if(parked_, [&](const std::shared_ptr<Call>& call) {
    if (gone.contains(call->peer().name)) call->Drop();
    return call->answered_;
  });
}

void Call::Defer() {
  if (deferrals_++ > 0) return;
  Calls::Waiting& waiting = calls_.waiting_[peer_.name];
  waiting = {waiting.calls + 1, waiting.bytes + bytes_};
}

void Call::Drop() {
  if (std::exchange(answered_, true) || deferrals_ == 0) return;
  Calls::Waiting& waiting = calls_.waiting_.at(peer_.name);
  waiting = {waiting.calls - 1, waiting.bytes - bytes_};
  if (waiting.calls == 0) calls_.waiting_.erase(peer_.name);
}

void Call::Run(const Handler& handler) {
  if (answered_) return;
  protocol::Outgoing<schema::FromCoordinator> reply;
  reply->setCall(message_->getCall());
  try {
    const int deferrals = deferrals_;
    handler(*reply);
    if (deferrals_ != deferrals) return;
  } catch (...) {
    prepared_.clear();
    if (CurrentError().is_wait() && !answered_) {
      if (!std::exchange(parked_, true)) calls_.parked_.push_back(shared_from_this());
      return Defer();
    }
    calls_.before_refusal_();
    calls_.WriteRefusal(*reply);
  }
  if (answered_) return;
  Drop();
  if (prepared_.empty() && reply->getCall() == 0 && reply->isDone()) return;
  if (prepared_.empty()) prepared_ = reply.Bytes();
  if (prepared_.size() > protocol::kMaxMessageBytes) {
    protocol::WriteFailure(
        Unsupported("the answer is past the limit of ", protocol::kMaxMessageBytes >> 20, " MiB"),
        reply->initFailure());
    prepared_ = reply.Bytes();
  }
  calls_.send_(peer_.name, std::move(prepared_));
}

Done Call::Then(Handler next) {
  Defer();
  return [call = shared_from_this(), next = std::move(next)](const std::optional<Error>& error) {
    call->Run(error ? [&](Answer) { throw Error(*error); } : next);
  };
}

}  // namespace kiln::coordinator
