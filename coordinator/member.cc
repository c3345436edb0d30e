#include "coordinator/member.h"

#include "base/log.h"
#include "protocol/schema/outgoing.h"

namespace kiln::coordinator {
namespace {

// A peer gives up on a coordinator after this many beats, so it has left before another one leads.
constexpr int kBeatsOfPatience = 3;
constexpr std::chrono::minutes kPruneInterval(1);
constexpr size_t kLongestOutage = 1000;

}  // namespace

Member::Member(const std::filesystem::path& folder, MemberSettings settings, protocol::Sender send,
               std::function<void()> wake)
    : settings_(std::move(settings)),
      send_(std::move(send)),
      wake_(std::move(wake)),
      store_(folder, settings_.coordinator.store, settings_.coordinator.clock),
      mirror_(store_.mirror()) {
  mirror_ != nullptr ? StandBy() : Lead();
}

Member::~Member() try {
  if (mirror_ == nullptr) return;
  leader_.reset();
  if (mirror_->leads()) store_.Flush();
  if (term_to_resign_ != 0) settings_.coordinator.store.ledger->Resign(term_to_resign_);
} catch (...) {
  return;
}

// With a ledger, a store that fails costs the lead, and not the process.
template <typename Work>
void Member::OnDuty(const Work& work) {
  if (mirror_ == nullptr) return work(*leader_);
  if (is_deposed()) StandBy();
  try {
    work(duty());
  } catch (const Error& error) {
    if (leader_) return mirror_->StepDown(error.what());
    obstacle_ = error.what();
  }
}

// What a deposed leader has to say may rest on changes that the ledger never took.
bool Member::Send(const std::string& peer, std::string message) {
  if (is_deposed()) return true;
  bytes_sent_ += message.size();
  return send_(peer, std::move(message));
}

bool Member::TellStanding(const std::string& peer, bool turns_away) {
  protocol::Outgoing<schema::FromCoordinator> message;
  auto standing = message->initStanding();
  standing.setTerm(standing_);
  standing.setTurnsAway(turns_away);
  standing.setPatience((kBeatsOfPatience * settings_.beat()).count());
  if (!leader_ && outage_.empty()) standing.setLeader(mirror_->head().leader);
  const std::string& hindrance = outage_.empty() ? obstacle_ : outage_;
  if (!hindrance.empty()) message->setOutage(hindrance.substr(0, kLongestOutage));
  return Send(peer, message.Bytes());
}

void Member::TellEveryone() {
  told_ = now_;
  std::erase_if(peers_, [&](const std::string& peer) { return !TellStanding(peer); });
}

void Member::Receive(protocol::Received received) {
  bytes_received_ += received.message ? received.message->size() : 0;
  heard_ = now_;
  OnDuty([&](Duty& duty) {
    if (mirror_ != nullptr && peers_.insert(received.peer.name).second)
      TellStanding(received.peer.name);
    duty.Receive(std::move(received));
  });
}

void Member::DrainMailbox() { OnDuty(std::mem_fn(&Duty::DrainMailbox)); }

// A request that was meant for an earlier term may have waited in a queue while its sender had it
// carried out elsewhere, so it must not be carried out now.
bool Member::Accepts(const Call& call) {
  const schema::ToCoordinator::Reader message = call.message();
  if (message.getTerm() != 0 && message.getTerm() != standing_) {
    TellStanding(call.peer().name);
    return false;
  }
  // A client begins with a ping, so it knows the term before it asks for anything.
  if (message.isPing() && message.getTerm() == 0) TellStanding(call.peer().name);
  if (leader_) return !is_deposed();
  // A ping is answered even in an outage, but a cache that is behind must not refuse its key.
  const bool is_known =
      call.peer().proof != protocol::Peer::Proof::kKey || access().Admits(call.peer().public_key);
  if (!message.getNeedsLeader() &&
      (message.isPing() ? is_known || CatchUp() : standby_->Serves(message) && CatchUp()))
    return true;
  // A command in the store's folder has no other address to try.
  const artifacts::Ledger::Head& head = mirror_->head();
  if (call.peer().proof == protocol::Peer::Proof::kFolder && !standby_->Serves(message) &&
      CatchUp() && !head.leader.empty() && !head.leader_is_idle && head.term != term_to_resign_)
    throw Transient(WhyNotLeading(), "; run the command there, or with --farm");
  if (!turned_away_ || now_ - *turned_away_ > settings_.lease) turning_away_since_ = now_;
  turned_away_ = now_;
  TellStanding(call.peer().name, true);
  return false;
}

std::string Member::WhyNotLeading() {
  if (!outage_.empty()) return outage_;
  const std::string& leader = mirror_->head().leader;
  return Cat("this coordinator is a standby, and ", leader.empty() ? "none" : leader, " leads");
}

void Member::NoteOutage(const std::string& cause) {
  if (cause.empty() != outage_.empty())
    cause.empty() ? LogInfo("database back") : LogWarning("database away", {{"cause", cause}});
  outage_ = cause;
}

// Returns whether the store now has every change that the ledger had when this was called.
bool Member::CatchUp() try {
  is_behind_ = false;
  is_behind_ = !store_.Follow();
  NoteOutage("");
  // The keys count as unread after a failure to read them, and after the cache has been emptied.
  const std::optional<uint64_t> keys_as_of = std::exchange(keys_as_of_, std::nullopt);
  if (is_behind_) return false;
  if (keys_as_of != mirror_->head().sequence) standby_->access().Reload();
  keys_as_of_ = mirror_->head().sequence;
  has_caught_up_ = true;
  const bool is_moving = store_.ReadRecord(artifacts::kMovingRecord).has_value();
  if (is_moving || !mirror_->head().leader.empty())
    obstacle_ = is_moving ? UnfinishedMove().what() : "";
  return !is_moving;
} catch (...) {
  NoteOutage(CurrentError().what());
  return false;
}

// A leader that hears from nobody, while peers keep coming here, is probably cut off from them.
void Member::Campaign() try {
  artifacts::Ledger& ledger = *settings_.coordinator.store.ledger;
  if (!CatchUp()) return;
  if (term_to_resign_ != 0) {
    ledger.Resign(term_to_resign_);
    term_to_resign_ = 0;
  }
  const Time beat = settings_.beat();
  const bool is_wanted = turned_away_ && now_ - *turned_away_ <= 2 * beat &&
                         *turned_away_ - turning_away_since_ >= beat;
  const artifacts::Ledger::Head& head = mirror_->head();
  if (now_ < next_campaign_ || (!head.leader.empty() && !(head.leader_is_idle && is_wanted)))
    return;
  term_to_resign_ = RandomId() / 2 + 1;
  const std::optional<artifacts::Lease> lease =
      ledger.Acquire(term_to_resign_, settings_.name, is_wanted);
  if (!lease) return;
  held_term_ = lease->term;
  taking_over_ = true;
  standby_.reset();
  try {
    store_.Lead(*lease);
    Lead();
    leader_->access().FarmKeys();
    obstacle_.clear();
    LogInfo("leading", {{"epoch", static_cast<int64_t>(lease->epoch)}});
    TellEveryone();
  } catch (...) {
    obstacle_ = Cat("this coordinator cannot lead: ", CurrentError().what());
    mirror_->StepDown(CurrentError().what());
    StandBy();
  }
  taking_over_ = false;
} catch (...) {
  if (!leader_ && !standby_) throw;
  NoteOutage(CurrentError().what());
}

void Member::Lead() {
  standing_ = RandomId();
  heard_ = renewed_ = now_;
  leader_ = std::make_unique<Coordinator>(
      store_, settings_.coordinator, std::bind_front(&Member::Send, this), wake_,
      mirror_ != nullptr ? std::bind_front(&Member::Accepts, this) : Gate());
}

// The others get the first chance at the lease, in case the fault was this coordinator's.
void Member::StandBy() {
  if (held_term_.exchange(0) != 0) {
    LogWarning("lead lost", {{"cause", mirror_->cause()}});
    next_campaign_ = now_ + settings_.beat();
  }
  leader_.reset();
  store_.backlog() = {};
  standing_ = RandomId();
  keys_as_of_.reset();
  turned_away_.reset();
  const auto make = [this] {
    return std::make_unique<Standby>(store_, settings_.coordinator,
                                     std::bind_front(&Member::Send, this), wake_,
                                     std::bind_front(&Member::Accepts, this));
  };
  try {
    standby_ = make();
  } catch (const Error& error) {
    // The store has met damage while the keys were read, and is empty now.
    if (!error.is_wait()) throw;
    standby_ = make();
  }
  TellEveryone();
}

void Member::KeepLead() try {
  const Time beat = settings_.beat();
  store_.CheckCacheFolder();
  if (now_ - renewed_ >= beat) {
    mirror_->Renew(now_ - heard_ > kBeatsOfPatience * beat && !leader_->has_waiting_calls());
    renewed_ = now_;
  }
  store_.Flush();
  if (now_ - pruned_ < kPruneInterval) return;
  pruned_ = now_;
  mirror_->Prune();
} catch (const Error& error) {
  mirror_->StepDown(error.what());
}

void Member::Tick() {
  now_ += kTickInterval;
  if (mirror_ == nullptr) return leader_->Tick();
  if (leader_) KeepLead();
  if (is_deposed()) StandBy();
  if (!leader_) Campaign();
  OnDuty(std::mem_fn(&Duty::Tick));
  if (now_ - told_ >= settings_.beat()) TellEveryone();
}

void Member::Step() {
  if (!leader_ && is_behind_) CatchUp();
  OnDuty(std::mem_fn(&Duty::Step));
}

bool Member::has_slices() const {
  return leader_ ? leader_->has_slices() : is_behind_ || standby_->has_slices();
}

Metrics Member::metrics() {
  Metrics now;
  OnDuty([&](Duty& duty) { now = duty.metrics(); });
  now.bytes_received = bytes_received_;
  now.bytes_sent = bytes_sent_;
  if (mirror_ == nullptr) return now;
  now.is_ready = has_caught_up_;
  now.leads = mirror_->leads();
  now.epoch = mirror_->lease().epoch;
  now.database_is_up = outage_.empty();
  const std::string& own = outage_.empty() ? obstacle_ : outage_;
  if (!own.empty()) now.trouble = own + (now.trouble.empty() ? "" : "; " + now.trouble);
  return now;
}

std::optional<protocol::KeyPair> Member::FarmKeys() {
  if (mirror_ == nullptr) return access().FarmKeys();
  std::optional<protocol::KeyPair> keys;
  if (has_caught_up_ && obstacle_.empty()) OnDuty([&](Duty&) { keys = StoredFarmKeys(store_); });
  return keys;
}

// A peer gives up when its key is refused, so a key that another leader has added must not be.
std::optional<bool> Member::Admits(const std::string& public_key) try {
  if (access().Admits(public_key)) return true;
  if (!leader_) return CatchUp() ? std::optional(access().Admits(public_key)) : std::nullopt;
  store_.Confirm();
  return false;
} catch (const Error&) {
  return std::nullopt;
}

}  // namespace kiln::coordinator
