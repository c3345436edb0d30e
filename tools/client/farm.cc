#include "tools/client/farm.h"

#include <cstdlib>

#include "protocol/outcome.h"
#include "tools/client/local_farm.h"

namespace kiln {
namespace {

namespace fs = std::filesystem;

constexpr std::chrono::milliseconds kStep(20);
constexpr std::chrono::milliseconds kLongestWithoutNews(500);
constexpr std::chrono::milliseconds kLongestFarewell(200);
// How long a coordinator may be silent.
constexpr std::chrono::seconds kFirstPatience(15);
constexpr std::chrono::seconds kLaterPatience(300);
constexpr std::chrono::seconds kLocalPatience(60);
constexpr std::chrono::seconds kPatiencePastTheTimeout(2);

}  // namespace

fs::path DefaultStore() {
  // NOLINTBEGIN(concurrency-mt-unsafe): nothing changes the environment.
  const char* cache = std::getenv("XDG_CACHE_HOME");
  const char* home = std::getenv("HOME");
  // NOLINTEND(concurrency-mt-unsafe)
  if (cache != nullptr && fs::path(cache).is_absolute()) return fs::path(cache) / "kiln";
  if (home == nullptr || *home == '\0')
    throw Transient("HOME is not set, so there is no default store; give one with --store");
  return fs::path(home) / ".cache/kiln";
}

Farm::Farm(FarmSettings settings)
    : settings_(std::move(settings)),
      local_(
          settings_.route.endpoint.empty()
              ? std::make_unique<LocalFarm>(settings_.store, settings_.workers, settings_.measures)
              : nullptr),
      connection_(local_ ? local_->connection()
                         : remote_.emplace(settings_.route, PeerName("client"))) {
  Ask([](schema::ToCoordinator::Builder call) { call.setPing(); });
}

Farm::~Farm() try {
  if (local_) local_->Leave();
  connection_.Flush(kLongestFarewell);
} catch (...) {
  return;
}

std::string Farm::Name() const {
  return local_ ? "the process that has the store " + settings_.store.string()
                : "the coordinator at " + settings_.route.endpoint;
}

std::string Farm::Message(uint64_t call, const Fill& fill) const {
  Draft<schema::ToCoordinator> message;
  message->setCall(call);
  message->setTeam(settings_.team);
  fill(*message);
  std::string bytes = message.Bytes();
  if (bytes.size() > kMaxMessageBytes)
    throw Unsupported("a message is past the limit of ", kMaxMessageBytes >> 20, " MiB");
  return bytes;
}

uint64_t Farm::Post(const Fill& fill) {
  const uint64_t call = ++calls_;
  const std::string& message = unanswered_.emplace(call, Message(call, fill)).first->second;
  if (connection_.connected()) connection_.Send(message);
  return call;
}

void Farm::Tell(const Fill& fill) { connection_.Send(Message(0, fill)); }

void Farm::Abandon() {
  unanswered_.clear();
  answers_.clear();
}

void Farm::Step() {
  CheckIn();
  if (local_) local_->Maintain();
  const std::optional<std::string> bytes = connection_.Receive(kStep);
  if (connection_.TakeReconnected()) {
    for (const auto& [call, message] : unanswered_) connection_.Send(message);
    news_ = true;
  }
  if (!heard_) connection_.RequireHandshake();
  if (!bytes) return;
  heard_ = Clock::now();
  Answer answer(*bytes);
  news_ |= answer->isNews();
  if (local_ && (answer->isChunk() ||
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
  for (const Clock::time_point asked = Clock::now(); !answers_.contains(call);) {
    const auto silence = Clock::now() - std::max(asked, heard_.value_or(asked));
    if (silence > kPatiencePastTheTimeout) RequireTimeLeft(Name() + " does not answer");
    if (local_ && silence > kLocalPatience)
      throw Transient(Name(), " does not answer; it may be stopped, or on another machine");
    if (!local_ && silence > (heard_ ? kLaterPatience : kFirstPatience))
      throw Transient(Name(), " does not answer");
    Step();
  }
  return std::move(answers_.extract(call).mapped());
}

Farm::Answer Farm::Await(uint64_t call) {
  Answer answer = AwaitAny(call);
  if (answer->isUnknownBuild()) throw UnknownBuild(AsString(answer->getUnknownBuild()));
  if (answer->isFailure()) throw ReadFailure(answer->getFailure());
  return answer;
}

void Farm::AwaitNews() {
  RequireTimeLeft("the build is not finished");
  for (const Clock::time_point end = Clock::now() + kLongestWithoutNews;
       !news_ && Clock::now() < end;)
    Step();
  news_ = false;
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

}  // namespace kiln
