#include "coordinator/coordinator.h"

#include "base/log.h"
#include "coordinator/storage/snapshots.h"
#include "coordinator/worker_overview.h"
#include "protocol/schema/job_batch.h"
#include "protocol/schema/outgoing.h"

namespace kiln::coordinator {
namespace {

using protocol::PlainName;
using protocol::WriteFailure;

using Reply = protocol::Outgoing<schema::FromCoordinator>;

// A busy worker that has been silent for this long may have lost its connection.
constexpr std::chrono::seconds kSuspiciousSilence(1);
constexpr const char* kConnectionClosed = "its connection closed";
constexpr uint32_t kMaxTargets = 64;

WorkerInfo InfoOf(schema::Capabilities::Reader stated, const Caller& caller) {
  const auto brief = [](capnp::Text::Reader text) {
    return std::string(text.begin(), std::min(text.size(), 2 * protocol::kMaxNameBytes));
  };
  WorkerInfo info{{PlainName(AsString(stated.getCompiler()), "a compiler")},
                  brief(stated.getHardware()),
                  brief(stated.getHost()),
                  caller.name,
                  stated.getPool()};
  Require(std::max({stated.getTargets().size(), stated.getRuns().size(),
                    stated.getMeasures().size()}) <= kMaxTargets,
          "a worker has at most ", kMaxTargets, " targets");
  for (const auto target : stated.getTargets())
    info.capabilities.targets.insert(PlainName(AsString(target), "a target"));
  for (const auto target : stated.getRuns())
    info.capabilities.runs.insert(PlainName(AsString(target), "a target"));
  for (const auto target : stated.getMeasures())
    info.capabilities.measures.insert(PlainName(AsString(target), "a target"));
  info.capabilities.trusted_by = caller.trusted_by;
  // An admin can read every team's weights anyway.
  info.capabilities.trusted_by_all = caller.role == schema::Role::ADMIN;
  return info;
}

Scheduler::BatchEnd BatchEndOf(schema::ToCoordinator::Finished::Reader finished) {
  Require(
      std::max(finished.getMore().size(), finished.getEnds().size()) <= protocol::kMaxJobsPerBatch,
      "a batch has at most ", protocol::kMaxJobsPerBatch, " jobs");
  Scheduler::BatchEnd batch{.appetite =
                                std::min(finished.getAppetite(), protocol::kMaxJobsPerBatch)};
  for (const auto outcome : finished.getMore())
    batch.more.push_back(protocol::ReadOutcome(outcome));
  for (const int64_t end : finished.getEnds())
    batch.ends.push_back(std::clamp<WallTime>(WallTime(end), {}, std::chrono::days(1)));
  return batch;
}

std::shared_ptr<RemoteTier> TierFor(const std::string& settings, Mailbox& mailbox) {
  if (settings.empty()) return nullptr;
  return std::make_shared<RemoteTier>(*Parsed<schema::RemoteCache>(settings), mailbox);
}

artifacts::Store& Usable(artifacts::Store& store) {
  if (store.ReadRecord(artifacts::kMovingRecord)) throw UnfinishedMove();
  return store;
}

// Returns whether an answer from a coordinator that has just lost the lead could mislead. A change
// needs no such check, since the ledger refuses it, but a request for one may turn out to be none.
bool NeedsConfirmedLead(schema::ToCoordinator::Reader message) {
  if (!message.isRegistry()) return message.isAdmin() || message.isOverview();
  const schema::RegistryRequest::Reader request = message.getRegistry();
  return request.isList() || request.isDescribe() || request.isPoint() || request.isCopy() ||
         request.isRollBack() || request.isRemove();
}

}  // namespace

Error UnfinishedMove() {
  return Transient("a store is being moved here; if kiln store move has stopped, run it again");
}

Coordinator::Coordinator(artifacts::Store& store, const CoordinatorSettings& settings,
                         protocol::Sender send, std::function<void()> wake, Gate gate)
    : limits_(settings.limits),
      send_(std::move(send)),
      gate_(std::move(gate)),
      mailbox_(std::move(wake)),
      calls_(
          send_, [this](Call& call, Call::Answer answer) { Handle(call, answer); },
          [this] { ConfirmLead(); }),
      store_(Usable(store)),
      background_(mailbox_, settings.threaded),
      bucket_(store_, background_, settings.open_bucket, [this] { ResumeWaiting(); }),
      write_through_(store_, background_, bucket_, [this] { ResumeWaiting(); }),
      holds_(store_, background_),
      access_(store_),
      records_(store_),
      scheduler_(settings.limits, RandomId() / 2 + 1),
      pipeline_(store_, records_, scheduler_, settings.clock),
      builds_(store_, holds_, records_, pipeline_, send_, settings.clock, settings.keep,
              TierFor(settings.remote, mailbox_)),
      quotas_(store_, background_, bucket_, holds_, [this] { return Roots(); }),
      uploads_(store_, background_, bucket_, holds_, quotas_),
      downloads_(store_, background_, bucket_),
      offers_(store_, background_, bucket_, quotas_, uploads_, downloads_),
      health_(
          store_, background_, bucket_, settings.verify_every, [this] { return Needs(); },
          [this] { builds_.RebuildAfterRemoval(false); }),
      build_service_(store_, bucket_, uploads_, offers_, downloads_, holds_, builds_, pipeline_,
                     scheduler_, mailbox_),
      admin_service_{store_, records_, quotas_, builds_, access_, health_, background_},
      registry_service_(store_, uploads_, offers_, downloads_, holds_, send_, settings.clock),
      trial_service_(store_, uploads_, downloads_, holds_, registry_service_, scheduler_, send_),
      tuning_service_(store_, records_, scheduler_, send_, settings.clock) {
  if (store_.mirror() != nullptr) {
    scheduler_.ExpectWorkers();
    // The last leader may have reported a manifest that it never wrote to the bucket.
    builds_.RebuildAfterRemoval(false);
  }
  bucket_.Tick(scheduler_.now());
}

Coordinator::~Coordinator() {
  bucket_.Interrupt();
  background_.Stop();
}

// A client gives up when it is refused, so that must not come from a coordinator that is out of
// date. If this one is, its owner sends nothing more for it.
void Coordinator::ConfirmLead() try { store_.Confirm(); } catch (const Error&) {
  return;
}

void Coordinator::ResumeWaiting() {
  pipeline_.ResumeLoading();
  builds_.ResumeLoading();
  calls_.RetryParked();
}

std::vector<Need> Coordinator::Needs() {
  std::vector<Need> needs;
  Tags::AddNeeds(store_, needs);
  builds_.AddNeeds(needs);
  return needs;
}

std::vector<Digest> Coordinator::Roots() {
  std::vector<Digest> roots = builds_.Roots();
  std::vector<Need> tagged;
  Tags::AddNeeds(store_, tagged);
  for (const Need& need : tagged) roots.push_back(need.key);
  holds_.AddRoots(roots);
  for (const JobOwner* owner : job_owners()) owner->AddRoots(roots);
  return roots;
}

void Coordinator::Step() {
  background_.Step();
  ExecuteCommands();
}

void Coordinator::WriteOverview(const Caller& caller, bool for_dashboard,
                                schema::Overview::Builder out) {
  build_service_.WriteOverview(caller, for_dashboard, out);
  WriteWorkers(scheduler_, out);
  admin_service_.WriteTroubles(caller, Trouble(), out);
  if (!for_dashboard) return;
  admin_service_.WriteStats(caller, out.initStore());
  tuning_service_.WriteRuns(caller, out);
  Tags::WriteLatest(store_, caller, out);
}

void Coordinator::DrainMailbox() {
  for (const std::function<void()>& work : mailbox_.Take()) {
    work();
    ExecuteCommands();
  }
}

std::string Coordinator::Query(const StatusQuery& query) {
  Reply reply;
  const std::optional<Caller> caller = query.token ? access_.HolderOf(*query.token) : LocalCaller();
  if (!caller) {
    WriteFailure(
        InvalidInput("the token is unknown, or its key is revoked; kiln keys token prints one"),
        reply->initFailure());
  } else if (query.build.empty()) {
    WriteOverview(*caller, true, reply->initOverview());
  } else {
    Draft<schema::BuildRequest> request;
    request->initWatch().setEpoch(query.epoch);
    request->getWatch().setCursor(query.cursor);
    build_service_.WriteProgress(*caller, query.build, request->getWatch(), reply->initProgress());
  }
  return reply.Bytes();
}

void Coordinator::Receive(protocol::Received received) {
  if (!received.message) return scheduler_.Transferring(received.peer.name);
  calls_.Receive(received.peer, std::move(*received.message));
  ExecuteCommands();
}

void Coordinator::Handle(Call& call, Call::Answer answer) {
  if (gate_ && !gate_(call)) return call.Drop();
  const protocol::Peer& peer = call.peer();
  const schema::ToCoordinator::Reader message = call.message();
  const Caller caller = access_.Authorise(peer, message);
  if (message.isPing()) return answer.setHasBucket(bucket_.has_bucket());
  if (NeedsConfirmedLead(message)) store_.Confirm();
  if (message.isBuild()) return build_service_.Handle(caller, call, message.getBuild(), answer);
  if (message.isOverview()) return WriteOverview(caller, false, answer.initOverview());
  if (message.isAdmin()) return admin_service_.Handle(caller, call, message.getAdmin(), answer);
  if (message.isRegistry())
    return registry_service_.Handle(caller, call, message.getRegistry(), answer);
  if (message.isTrial()) return trial_service_.Handle(caller, call, message.getTrial(), answer);
  if (message.isTuning())
    return tuning_service_.Handle(caller, peer.name, message.getTuning(), answer);
  if (message.isReadChunk()) return trial_service_.ReadChunk(caller, call, message.getReadChunk());
  if (message.isLocateChunks())
    return trial_service_.LocateChunks(caller, call, message.getLocateChunks());
  HandleWorker(caller, peer, message);
}

void Coordinator::HandleWorker(const Caller& caller, const protocol::Peer& peer,
                               schema::ToCoordinator::Reader message) {
  const std::string name = message.isWorkerLost()
                               ? peer.Beside(AsString(message.getWorkerLost().getWorker()))
                               : peer.name;
  const auto known = scheduler_.workers().find(name);
  const bool is_known = known != scheduler_.workers().end();
  if (is_known && known->second.info.supplier != caller.name)
    throw Transient("that worker came with another key");
  if (message.isHeartbeat()) {
    const auto heartbeat = message.getHeartbeat();
    const WorkerInfo info = InfoOf(heartbeat.getCapabilities(), caller);
    if (!is_known)
      LogInfo(
          "worker joined",
          {{"host", info.host}, {"key", caller.name}, {"compiler", info.capabilities.compiler}});
    // The pool may be one that has been started again, which shows once its old workers are gone.
    if (!is_known) {
      const auto is_of_another_pool = [&](const Scheduler::Worker& other) {
        return other.info.pool != info.pool && other.info.host == info.host;
      };
      for (const std::string& gone : FindDisconnected(is_of_another_pool))
        scheduler_.WorkerLost(gone, kConnectionClosed);
    }
    scheduler_.Heartbeat(name, info, heartbeat.getLease());
    if (heartbeat.getReceiving()) scheduler_.Transferring(name);
  } else if (message.isFinished()) {
    scheduler_.Finished(name, message.getFinished().getLease(),
                        protocol::ReadOutcome(message.getFinished().getOutcome()),
                        BatchEndOf(message.getFinished()));
  } else if (message.isWorkerLost()) {
    const std::string cause = AsString(message.getWorkerLost().getCause());
    if (is_known) LogInfo("worker left", {{"worker", known->second.label}, {"cause", cause}});
    scheduler_.WorkerDied(name, cause);
  } else {
    throw Unsupported("this coordinator does not know that request");
  }
}

// Only a failed send shows that a connection has closed, so each suspect is sent a notification.
std::set<std::string> Coordinator::FindDisconnected(
    const std::function<bool(const Scheduler::Worker&)>& is_suspect) {
  std::set<std::string> gone;
  for (const auto& [name, worker] : scheduler_.workers()) {
    if (is_suspect(worker) && !send_(name, protocol::Notification())) gone.insert(name);
  }
  return gone;
}

// A worker can take seconds to die, while it frees its memory or dumps its core. Its pool learns
// why only once its connection has closed, and so is given one tick in which to say.
void Coordinator::DropDisconnected() {
  std::set<std::string> gone = FindDisconnected([&](const Scheduler::Worker& worker) {
    return worker.lease && scheduler_.now() - worker.heard > kSuspiciousSilence;
  });
  for (const std::string& name : gone) {
    if (disconnected_.contains(name)) scheduler_.WorkerLost(name, kConnectionClosed);
  }
  disconnected_ = std::move(gone);
}

void Coordinator::Tick() {
  scheduler_.Tick(scheduler_.now() + kTickInterval);
  DropDisconnected();
  ExecuteCommands();
  for (JobOwner* owner : job_owners()) owner->Tick();
  calls_.Reassure(bucket_.outage());
  if (bucket_.is_ready()) ResumeWaiting();
  registry_service_.Tick(kTickInterval);
  build_service_.Tick();
  TickStore();
  ExecuteCommands();
}

void Coordinator::TickStore() {
  std::string failure;
  for (const std::function<void()>& step : std::initializer_list<std::function<void()>>{
           [&] { bucket_.Tick(scheduler_.now()); }, [&] { offers_.Tick(scheduler_.now()); },
           [&] { uploads_.Tick(); }, [&] { quotas_.Tick(scheduler_.now()); },
           [&] { health_.Tick(scheduler_.now()); }, [&] { builds_.Tick(kTickInterval); },
           [&] { RemoveUnusedSnapshots(store_); }, [&] { store_.Maintain(); },
           [&] {
             metrics_.store_free_bytes = store_.disk().FreeBytes();
             metrics_.backed_up = TimeOfLastBackup(store_) / std::chrono::seconds(1);
             if (store_.disk().Shortfall(0) > 0) throw store_.disk().FullError();
           }}) {
    try {
      step();
    } catch (...) {
      if (!CurrentError().is_wait()) failure = CurrentError().what();
    }
  }
  if (failure != store_failure_ && !failure.empty())
    LogWarning("store failed", {{"error", failure}});
  store_failure_ = failure;
}

std::string Coordinator::Trouble() const {
  if (std::string outage = bucket_.outage(); !outage.empty()) return outage;
  if (!store_failure_.empty() || store_.faults().empty()) return store_failure_;
  return "the store has been damaged, and has repaired what it could; kiln store verify says what "
         "is lost, and ends this warning";
}

void Coordinator::ExecuteCommands() {
  builds_.TakeOutcomes();
  while (const std::optional<Scheduler::Command> command = scheduler_.NextCommand()) {
    std::visit([&](const auto& each) { Execute(each); }, *command);
    builds_.TakeOutcomes();
  }
  write_through_.Advance();
}

JobOwner& Coordinator::OwnerOf(schema::JobKind kind) {
  switch (kind) {
    case schema::JobKind::PLAN:
    case schema::JobKind::COMPILE:
    case schema::JobKind::LINK:
      return pipeline_;
    case schema::JobKind::TRIAL:
      return trial_service_;
    case schema::JobKind::CANDIDATE:
    case schema::JobKind::MEASURE:
      return tuning_service_;
  }
  throw Internal("a job is of no known kind");
}

void Coordinator::Execute(const Scheduler::Assign& assign) try {
  const std::string input = OwnerOf(assign.kind).BeginTry(assign.key);
  if (input.size() > protocol::kMaxPayloadBytes)
    throw Unsupported("a job is past the limit of ", protocol::kMaxPayloadBytes >> 20, " MiB");
  metrics_.jobs_started.at(static_cast<size_t>(assign.kind)) += 1 + assign.more.size();
  Reply reply;
  auto job = reply->initJob();
  job.setLease(assign.lease);
  job.setKind(assign.kind);
  job.setInput(AsData(input));
  auto more = job.initMore(assign.more.size());
  for (uint32_t i = 0; i < more.size(); ++i)
    more.set(i, AsData(OwnerOf(assign.kind).BeginTry(assign.more[i])));
  job.setMilliseconds(limits_.job.count());
  if (!send_(assign.worker, reply.Bytes())) scheduler_.WorkerLost(assign.worker, "");
} catch (...) {
  scheduler_.Finished(assign.worker, assign.lease, CurrentError());
}

void Coordinator::Execute(const Scheduler::Tried& tried) {
  const auto* error = std::get_if<Error>(&tried.outcome);
  if (error != nullptr && error->kind() >= ErrorKind::kTransient) {
    ++metrics_.tries_failed;
    LogWarning("try failed",
               {{"job", tried.key.Hex()}, {"worker", tried.label}, {"error", error->what()}});
  }
  OwnerOf(tried.kind).EndTry(tried);
}

Metrics Coordinator::metrics() {
  Metrics now = metrics_;
  now.requests_refused = calls_.refused();
  now.trouble = Trouble();
  if (bucket_.has_bucket()) now.bucket_is_up = bucket_.outage().empty();
  now.entries_unwritten = write_through_.unwritten();
  now.store_faults = store_.faults().size();
  now.store_losses = health_.LossesOf("").size();
  now.hosts = FailingHosts(scheduler_);
  now.jobs_waiting = scheduler_.waiting();
  now.jobs_running = scheduler_.running();
  now.workers = scheduler_.workers().size();
  for (const auto& [id, build] : builds_.all()) {
    now.builds_running += build.ended == WallTime() ? 1 : 0;
    now.models_left += build.size - build.succeeded - build.failed;
  }
  now.store_entries = store_.TotalUsage().entries;
  now.store_bytes = store_.TotalUsage().bytes;
  return now;
}

}  // namespace kiln::coordinator
