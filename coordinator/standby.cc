#include "coordinator/standby.h"

#include "coordinator/registry/fetching.h"

namespace kiln::coordinator {

Standby::Standby(artifacts::Store& store, const CoordinatorSettings& settings,
                 protocol::Sender send, std::function<void()> wake, Gate gate)
    : store_(store),
      gate_(std::move(gate)),
      mailbox_(std::move(wake)),
      calls_(std::move(send), [this](Call& call, Call::Answer answer) { Handle(call, answer); }),
      background_(mailbox_, settings.threaded),
      bucket_(store_, background_, settings.open_bucket, [this] { calls_.RetryParked(); }),
      write_through_(store_, background_, bucket_, [this] { calls_.RetryParked(); }),
      downloads_(store_, background_, bucket_),
      access_(store_) {}

Standby::~Standby() {
  bucket_.Interrupt();
  background_.Stop();
}

// The leader may be able to reach a bucket that this coordinator cannot.
bool Standby::Serves(schema::ToCoordinator::Reader message) const {
  if (!message.isRegistry() || !IsForFetching(message.getRegistry())) return false;
  return message.getRegistry().isList() || (bucket_.outage().empty() && !bucket_.has_met_loss());
}

void Standby::Receive(protocol::Received received) {
  if (received.message) calls_.Receive(received.peer, std::move(*received.message));
  write_through_.Advance();
}

void Standby::Handle(Call& call, Call::Answer answer) {
  if (!gate_(call)) return call.Drop();
  const Caller caller = access_.Authorise(call.peer(), call.message());
  if (call.message().isPing()) return answer.setHasBucket(true);
  AnswerFetching(store_, downloads_, caller.team, call, answer);
}

void Standby::Tick() {
  now_ += kTickInterval;
  calls_.RetryParked();
  calls_.Reassure("");
  bucket_.Tick(now_);
  write_through_.Advance();
  store_.blobs().RemoveDiscarded();
  store_.Maintain();
}

void Standby::DrainMailbox() {
  for (const std::function<void()>& work : mailbox_.Take()) work();
}

void Standby::Step() {
  background_.Step();
  write_through_.Advance();
}

Metrics Standby::metrics() {
  return {.requests_refused = calls_.refused(),
          .store_entries = store_.TotalUsage().entries,
          .store_bytes = store_.TotalUsage().bytes,
          .store_free_bytes = store_.disk().FreeBytes(),
          .leads = false,
          .bucket_is_up = bucket_.outage().empty(),
          .trouble = bucket_.outage()};
}

}  // namespace kiln::coordinator
