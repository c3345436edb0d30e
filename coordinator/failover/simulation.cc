#include "coordinator/failover/simulation.h"

#include <format>
#include <list>

#include "base/temporary_folder.h"
#include "coordinator/failover/client.h"
#include "protocol/schema/keys.h"
#include "protocol/schema/store.capnp.h"

namespace kiln::coordinator::failover {
namespace {

using namespace std::chrono_literals;
namespace fs = std::filesystem;

// The lease is short, so that a schedule of a few seconds has several terms.
constexpr Time kLease = 1250ms;
constexpr Time kStep = 50ms;
constexpr Time kTimeOfFaults = 6s;
constexpr Time kLongestFault = 3s;
constexpr Time kLongestRecovery = 20s;
constexpr size_t kClients = 3;
constexpr size_t kWriteBufferBytes = size_t{64} << 10;

class Simulation {
 public:
  Simulation(uint64_t seed, Tally& tally, Flaw flaw)
      : random_(seed),
        tally_(tally),
        hosts_(1 + (seed % 8 == 0 ? 0 : 1) + (seed % 4 == 1 ? 1 : 0)) {
    Draft<schema::Key> key;
    key->setName("admin");
    key->setRole(schema::Role::ADMIN);
    key->setTeam(protocol::kDefaultTeam);
    key->setPublicKey(kPublicKey);
    FakeLedger direct(ledger_, [](auto& effect) { effect(); });
    direct.Acquire(1, "", false);
    direct.Commit(1, 0, {{"rkey/admin", key.Bytes()}});
    direct.Resign(1);
    ledger_.fences = flaw != Flaw::kLedgerDoesNotFence;
    if (seed % 16 == 3) bucket_.enforced = artifacts::Checksum::kNone;
    for (size_t i = 0; i <= kClients; ++i)
      peers_.emplace_back(Cat("1peer", i), hosts_, now_, kLease * 3 / 5,
                          flaw != Flaw::kRequestsHaveNoTerm);
    for (size_t i = 0; i < kClients; ++i) {
      peers_[i].MoveTo(random_() % hosts_.size());
      tasks_.emplace_back(
          clients_.emplace_back(peers_[i], bucket_, promises_, random_()).Work(faulty_));
    }
    for (size_t i = 0; i < hosts_.size(); ++i) hosts_[i].folder = folder_.path() / Cat(i);
  }

  ~Simulation() {
    faulty_ = false;
    for (Host& host : hosts_) Kill(host);
  }

  void Run() {
    while (now_ < kTimeOfFaults) Step();
    faulty_ = false;
    FinishTasks();
    // Half the time, the audit gets only what the engines have.
    if (random_() % 2 == 0) {
      for (Host& host : hosts_) LoseDisk(host);
      for (size_t i = 1; i < hosts_.size(); ++i) hosts_[i].down = Time::max();
      audits_bucket_ = true;
    }
    tasks_.emplace_back(clients_[0].Audit());
    FinishTasks();
    for (const auto& [tag, history] : promises_.tags) {
      if (!IsLinearisable(history))
        Check(false, Cat("the history of ", tag, " is not linearisable:\n", Join(history, "\n")));
      tally_.tag_operations += history.size();
    }
    CheckObjects();
    Check(fault_.empty(), fault_);
    if (audits_bucket_) CheckForLeaks();
    tally_.builds += promises_.builds.size();
    tally_.terms += ledger_.terms.size() - 1;
  }

 private:
  bool Fault(double chance) {
    return faulty_ && std::uniform_real_distribution<>()(random_) < chance;
  }
  Time EndOfFault() { return now_ + kStep + Time(random_() % kLongestFault.count()); }

  void FinishTasks() {
    for (const Time end = now_ + kLongestRecovery; !tasks_.empty() || !late_.empty(); Step()) {
      if (now_ < end) continue;
      std::string fault = "the farm does not recover";
      for (Peer& peer : peers_) fault += "\n" + peer.Describe();
      Check(false, fault);
    }
  }

  // A pause can come between any two instructions, so the rest of the farm runs on inside the call.
  void MaybePause(Host& host) {
    if (is_inside_pause_ || !Fault(0.004)) return;
    ++tally_.pauses;
    is_inside_pause_ = true;
    for (const Time end = EndOfFault(); now_ < end && fault_.empty();) {
      try {
        Step();
      } catch (const std::exception& error) {
        fault_ = error.what();
      }
    }
    is_inside_pause_ = false;
    host.is_dying |= Fault(0.2);
  }

  Carrier CarrierOf(Host& host, Time Host::* cut) {
    return [this, &host, cut](const std::function<void()>& effect) {
      if (!host.is_dying) MaybePause(host);
      if (host.is_dying || now_ < host.*cut) throw MustWait("the engine is away");
      if (Fault(0.004)) {
        ++tally_.late_calls;
        random_() % 2 == 0 ? effect() : static_cast<void>(late_.emplace(EndOfFault(), effect));
        throw MustWait("the engine gave no answer");
      }
      effect();
      MaybePause(host);
      // A crash can come between a call and anything that follows from it.
      host.is_dying |= Fault(0.001);
    };
  }

  void Boot(Host& host) {
    ++host.boots;
    host.is_dying = false;
    host.ledger = std::make_unique<FakeLedger>(ledger_, CarrierOf(host, &Host::cut_from_ledger));
    const CoordinatorSettings settings{
        .limits = {.silence = 2s, .tries = 100},
        .store = {.write_buffer_bytes = kWriteBufferBytes, .ledger = host.ledger.get()},
        .open_bucket =
            [this, &host](const std::stop_token&) {
              return std::make_unique<FakeBucket>(bucket_, CarrierOf(host, &Host::cut_from_bucket));
            },
        .threaded = false,
        .clock = [this] { return WallTime(1h + now_); }};
    const auto send = [this, &host](const std::string& name, std::string message) {
      return host.is_dying ||
             std::ranges::find(peers_, name, &Peer::name)->Deliver(host, std::move(message));
    };
    host.member = std::make_unique<Member>(
        host.folder, MemberSettings{settings, host.folder.filename(), kLease}, send, [] {});
  }

  void Stop(Host& host) {
    host.is_running = true;
    host.member.reset();
    host.is_running = false;
    host.inbox.clear();
    host.down = faulty_ ? EndOfFault() : now_;
  }

  void Kill(Host& host) {
    host.is_dying = true;
    Stop(host);
  }

  void LoseDisk(Host& host) {
    Kill(host);
    fs::remove_all(host.folder);
  }

  // The folder is moved away, because the database's own threads may be changing it.
  void WipeWhileRunning(const Host& host) const {
    if (fs::exists(host.folder)) fs::rename(host.folder, folder_.path() / RandomName());
  }

  // Most faults strike the leader.
  void InjectFault(Host& host) {
    if (!Fault(host.member->leader() != nullptr ? 0.025 : 0.005)) return;
    switch (random_() % 9) {
      case 0:
        ++tally_.kills;
        return Kill(host);
      case 1:
        ++tally_.lost_disks;
        return random_() % 3 == 0 ? WipeWhileRunning(host) : LoseDisk(host);
      case 2:
        return Stop(host);
      case 3:
      case 4:
        ++tally_.pauses;
        host.paused = EndOfFault();
        return;
      case 5:
        if (host.member->leader() != nullptr)
          FakeLedger(ledger_, [](auto& effect) { effect(); }).Prune(ledger_.head.term);
        return;
      default:
        ++tally_.partitions;
        for (const Time end = EndOfFault();
             Time* cut : {&host.cut_from_peers, &host.cut_from_ledger, &host.cut_from_bucket}) {
          if (random_() % 2 == 0) *cut = end;
        }
    }
  }

  void Step(Host& host) {
    if (host.is_running || now_ < host.paused || now_ < host.down) return;
    if (!host.member) Boot(host);
    host.is_running = true;
    // After a pause, messages may come before the tick that would tell of a lost lease.
    while (now_ >= host.cut_from_peers && !host.inbox.empty() && !host.is_dying) {
      protocol::Received received = std::move(host.inbox.front());
      host.inbox.pop_front();
      // The copy stands for one that was held up on a connection that its sender has left.
      if (Fault(0.1))
        late_.emplace(EndOfFault(), [&host, received] { host.inbox.push_back(received); });
      host.member->Receive(std::move(received));
    }
    if (now_ % Duty::kTickInterval == 0ms) host.member->Tick();
    host.member->Step();
    for (size_t steps = random_() % 16; steps > 0 && host.member->has_slices(); --steps)
      host.member->Step();
    host.is_running = false;
    host.is_dying ? Kill(host) : InjectFault(host);
  }

  void StepWorker(Peer& worker) {
    for (const rig::Answer& message : worker.Poll()) {
      const auto job = message->getJob();
      worker.Tell([&](schema::ToCoordinator::Builder out) {
        out.initFinished().setLease(job.getLease());
        protocol::WriteOutcome(rig::Do(job.getKind(), AsView(job.getInput())),
                               out.getFinished().initOutcome());
      });
    }
    if (now_ % Duty::kTickInterval == 0ms) worker.Tell(rig::Heartbeat());
  }

  void Step() {
    now_ += kStep;
    for (; !late_.empty() && late_.begin()->first <= now_; late_.erase(late_.begin()))
      late_.begin()->second();
    for (Host& host : hosts_) Step(host);
    Check(fault_.empty(), fault_);
    for (size_t i = 0; i < kClients; ++i) peers_[i].Poll();
    tasks_.remove_if([](Task& task) { return !task.Advance(); });
    StepWorker(peers_.back());
  }

  std::optional<std::string> RowOf(const std::string& name) const {
    const auto found = ledger_.rows.find(name);
    return found == ledger_.rows.end() ? std::nullopt : found->second.value;
  }

  // Returns the paths of the objects that the ledger's entries have.
  std::set<std::string> ObjectsInLedger() const {
    std::set<std::string> paths;
    const std::string folder = RowOf("rbucket").value_or("");
    for (const auto& [name, row] : ledger_.rows) {
      if (!name.starts_with('k') || !row.value) continue;
      const artifacts::ObjectId id = artifacts::DecodeEntry(*row.value).value().object;
      paths.insert(std::format("{}/objects/{}-{:x}-{:x}", folder, HexOf(name.substr(1)), id.epoch,
                               id.serial));
    }
    return paths;
  }

  bool IsWhole(const Digest& key) const {
    const std::optional<std::string> row = RowOf(artifacts::EntryRow(key));
    return row && std::ranges::all_of(artifacts::DecodeEntry(*row).value().provenance.references,
                                      [&](const Digest& chunk) {
                                        return RowOf(artifacts::EntryRow(chunk)).has_value();
                                      });
  }

  // These two run inside a coordinator's call, which would take an exception for an outage.
  void CheckObjects() {
    for (const std::string& path : ObjectsInLedger()) {
      if (!bucket_.objects.contains(path)) fault_ = "the ledger has an entry without its object";
    }
  }

  void CheckRecords() {
    const auto digest = [](capnp::Data::Reader bytes) { return Digest::FromBytes(AsView(bytes)); };
    for (auto at = ledger_.rows.lower_bound("r"); at != ledger_.rows.end(); ++at) {
      const auto& [name, row] = *at;
      if (row.value && name.starts_with("rbuild/")) {
        const Parsed<schema::BuildRecord> build(*row.value);
        const auto model = build->getModels()[0];
        if (!IsWhole(digest(model.getWeights())) ||
            !IsWhole(protocol::UploadKey(protocol::kDefaultTeam, digest(model.getJob()))))
          fault_ = "the ledger has a build without its model";
      } else if (row.value && name.starts_with("rtag/")) {
        for (const Parsed<schema::Tag> tag(*row.value); const auto version : tag->getVersions()) {
          if (!IsWhole(protocol::PublishedKey(protocol::kDefaultTeam,
                                              digest(version.getBundles()[0].getDigest()))))
            fault_ = "the ledger has a tag without its bundle";
        }
      }
    }
  }

  // The verification has swept the bucket, and no offer is left from before it.
  void CheckForLeaks() {
    for (const Time end = now_ + 2 * Duty::kTickInterval; now_ < end;) Step();
    const std::set<std::string> used = ObjectsInLedger();
    for (const auto& [path, bytes] : bucket_.objects)
      Check(used.contains(path) || path.ends_with("/version-1"),
            "the bucket keeps an object that nothing uses");
  }

  std::mt19937_64 random_;
  Tally& tally_;
  const TemporaryFolder folder_{fs::exists("/dev/shm") ? "/dev/shm" : testing::TempDir()};
  Time now_{};
  bool faulty_ = true;
  bool is_inside_pause_ = false;
  bool audits_bucket_ = false;
  std::string fault_;
  LedgerState ledger_{now_, kLease, [this] { CheckRecords(); }};
  BucketState bucket_{[this] {
    ++tally_.deletions;
    CheckObjects();
  }};
  std::multimap<Time, std::function<void()>> late_;
  std::deque<Host> hosts_;
  std::deque<Peer> peers_;  // The last is the worker's.
  Promises promises_;
  std::deque<Client> clients_;
  std::list<Task> tasks_;
};

}  // namespace

void Simulate(uint64_t seed, Tally& tally, Flaw flaw) { Simulation(seed, tally, flaw).Run(); }

}  // namespace kiln::coordinator::failover
