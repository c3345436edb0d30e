#include "client/rpc/farm.h"

#include <unistd.h>

#include <cstdlib>

#include "protocol/schema/outcome.h"
#include "protocol/schema/outgoing.h"

namespace kiln::client {
namespace {

constexpr std::chrono::milliseconds kStep(20);
constexpr std::chrono::milliseconds kMaxWaitForNotification(500);
constexpr std::chrono::milliseconds kFlushTimeout(200);
// How long a coordinator may be silent: a remote one before its first answer and after it, and
// any once the settings' timeout has passed.
constexpr std::chrono::seconds kFirstTimeout(15);
constexpr std::chrono::seconds kLaterTimeout(300);
constexpr std::chrono::seconds kGracePastDeadline(2);
// Behind a load balancer, the first connection may have gone to a coordinator that is paused.
constexpr std::chrono::seconds kFirstAnswerTime(4);
constexpr std::chrono::seconds kLongestSearchForLeader(60);
constexpr std::chrono::seconds kBetweenWarnings(60);

// Behind sudo, the user of interest is the one who ran it.
std::string UserAndHost() {
  for (const char* variable : {"SUDO_USER", "USER"}) {
    // NOLINTNEXTLINE(concurrency-mt-unsafe): nothing changes the environment.
    if (const char* name = std::getenv(variable)) return Cat(name, "@", HostName());
  }
  return Cat(getuid(), "@", HostName());
}

}  // namespace

Farm::Farm(FarmSettings settings, std::unique_ptr<EmbeddedFarm> local)
    : settings_(std::move(settings)), local_(std::move(local)) {
  if (!local_)
    remote_ = std::make_unique<protocol::Connection>(settings_.route, protocol::PeerName("client"));
  if (Ask([](schema::ToCoordinator::Builder call) { call.setPing(); })->getHasBucket())
    bucket_ = std::make_unique<protocol::LinkClient>(settings_.check_in, settings_.warn);
}

Farm::~Farm() try {
  if (local_) local_->Leave();
  connection().Flush(kFlushTimeout);
} catch (...) {
  return;
}

std::string Farm::Name() const {
  return local_ ? local_->OwnerName() : "the coordinator at " + settings_.route.endpoint;
}

std::string Farm::Message(uint64_t call, const Fill& fill) {
  static const std::string user = UserAndHost();
  protocol::Outgoing<schema::ToCoordinator> message;
  message->setCall(call);
  message->setTeam(settings_.team);
  message->setUser(user);
  message->setTerm(connection().term());
  fill(*message);
  std::string bytes = message.Bytes();
  if (bytes.size() > protocol::kMaxMessageBytes)
    throw Unsupported("a message is past the limit of ", protocol::kMaxMessageBytes >> 20, " MiB");
  return bytes;
}

uint64_t Farm::Post(const Fill& fill) {
  const uint64_t call = ++calls_;
  const std::string& message = unanswered_.emplace(call, Message(call, fill)).first->second;
  if (connection().connected()) connection().Send(message);
  return call;
}

void Farm::Tell(const Fill& fill) { connection().Send(Message(0, fill)); }

void Farm::Abandon() {
  unanswered_.clear();
  answers_.clear();
}

void Farm::Resend() {
  ++reconnections_;
  notified_ = true;
  for (auto& [call, message] : unanswered_) {
    if (connection().term() != 0) {
      Draft<schema::ToCoordinator> stamped(*Parsed<schema::ToCoordinator>(std::move(message)));
      stamped->setTerm(connection().term());
      message = stamped.Bytes();
    }
    connection().Send(message);
  }
}

void Farm::NoteHindrance(schema::FromCoordinator::Reader message) {
  const Clock::time_point now = Clock::now();
  if (message.getCall() != 0) outage_.clear();
  if (message.hasOutage()) outage_ = AsString(message.getOutage());
  if (message.hasOutage() && !unanswered_.empty() &&
      (!warned_ || now - *warned_ > kBetweenWarnings)) {
    warned_ = now;
    settings_.warn("waiting, because " + outage_);
  }
  if (!message.isStanding() || message.hasOutage()) turned_away_.reset();
  if (!message.isStanding() || !message.getStanding().getTurnsAway()) return;
  const std::string leader = AsString(message.getStanding().getLeader());
  if (!turned_away_ || leader.empty()) turned_away_ = now;
  if (now - *turned_away_ > kLongestSearchForLeader) {
    throw Transient(Name(), " is a standby, and its leader, ", leader,
                    ", cannot be reached; give --farm the address of each coordinator");
  }
}

void Farm::Step() {
  CheckIn();
  if (local_) local_->Maintain();
  std::optional<std::string> bytes = connection().Receive(kStep);
  if (connection().TakeReconnected()) Resend();
  if (!heard_) connection().RequireHandshake();
  if (!bytes) return;
  heard_ = Clock::now();
  Answer answer(std::move(*bytes));
  notified_ |= answer->isNotification();
  NoteHindrance(*answer);
  if (local_ && (answer->isChunk() || answer->isChunks() ||
                 (answer->isProgress() && answer->getProgress().getResults().size() > 0)))
    local_->NoteResult();
  const uint64_t call = answer->getCall();
  if (call == 0 && answer->isFailure())
    throw Transient(AsString(answer->getFailure().getMessage()));
  if (unanswered_.erase(call) > 0) answers_.emplace(call, std::move(answer));
}

void Farm::RequireTimeLeft(const std::string& unfinished) const {
  if (settings_.timeout && Clock::now() - started_ >= *settings_.timeout)
    throw Transient("the time is up, and ", unfinished);
}

Farm::Answer Farm::AwaitAny(uint64_t call) {
  Clock::time_point moved = Clock::now();
  for (const Clock::time_point asked = moved; !answers_.contains(call);) {
    if (!outage_.empty()) RequireTimeLeft(outage_);
    if (turned_away_ && Clock::now() - *turned_away_ > kGracePastDeadline)
      RequireTimeLeft("no leader answers");
    if (!local_ && !heard_ && Clock::now() - moved > kFirstAnswerTime) {
      connection().Move();
      moved = Clock::now() + (Clock::now() - asked);
    }
    const auto silence = Clock::now() - std::max(asked, heard_.value_or(asked));
    if (silence > kGracePastDeadline) RequireTimeLeft(Name() + " does not answer");
    if (local_) local_->NoteSilence(silence, heard_.has_value());
    if (!local_ && silence > (heard_ ? kLaterTimeout : kFirstTimeout))
      throw Transient(Name(), " does not answer");
    Step();
  }
  return std::move(answers_.extract(call).mapped());
}

Farm::Answer Farm::Await(uint64_t call) {
  Answer answer = AwaitAny(call);
  if (answer->isUnknownBuild()) throw protocol::UnknownBuild(AsString(answer->getUnknownBuild()));
  if (answer->isFailure()) throw protocol::ReadFailure(answer->getFailure());
  return answer;
}

void Farm::RepeatIfInterrupted(const std::function<void()>& work) {
  for (;; Abandon()) {
    const uint64_t before = reconnections_;
    const std::optional<Error> refusal = RefusalOf(work);
    if (!refusal) return;
    if (reconnections_ == before) throw Error(*refusal);
  }
}

void Farm::AwaitNotification() {
  RequireTimeLeft("the build is not finished");
  for (const Clock::time_point end = Clock::now() + kMaxWaitForNotification;
       !notified_ && Clock::now() < end;)
    Step();
  notified_ = false;
}

Farm::Fill About(const std::string& id, std::function<void(schema::BuildRequest::Builder)> fill) {
  return [id, fill = std::move(fill)](schema::ToCoordinator::Builder call) {
    call.initBuild().setId(id);
    fill(call.getBuild());
  };
}

Farm::Fill ToRegistry(std::function<void(schema::RegistryRequest::Builder)> fill) {
  return
      [fill = std::move(fill)](schema::ToCoordinator::Builder call) { fill(call.initRegistry()); };
}

Farm::Fill ToTuning(std::function<void(schema::TuningRequest::Builder)> fill) {
  return [fill = std::move(fill)](schema::ToCoordinator::Builder call) { fill(call.initTuning()); };
}

Farm::Fill AsAdmin(std::function<void(schema::AdminRequest::Builder)> fill) {
  return [fill = std::move(fill)](schema::ToCoordinator::Builder call) { fill(call.initAdmin()); };
}

}  // namespace kiln::client
