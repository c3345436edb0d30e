#include "coordinator/coordinator.h"

#include "protocol/log.h"

namespace kiln {
namespace {

using Reply = Draft<schema::FromCoordinator>;

// A busy worker that is quiet for this long is sent something, which shows if its connection
// closed.
constexpr std::chrono::seconds kSuspiciousSilence(1);
constexpr uint32_t kMostTargets = 64;

WorkerInfo InfoOf(schema::Abilities::Reader stated, const Caller& caller) {
  const auto brief = [](capnp::Text::Reader text) {
    return std::string(text.begin(), std::min(text.size(), 2 * kMaxNameBytes));
  };
  WorkerInfo info{{PlainName(AsString(stated.getCompiler()), "a compiler")},
                  brief(stated.getHardware()),
                  brief(stated.getHost()),
                  caller.name};
  Require(std::max({stated.getTargets().size(), stated.getRuns().size(),
                    stated.getMeasures().size()}) <= kMostTargets,
          "a worker has at most ", kMostTargets, " targets");
  for (const auto target : stated.getTargets())
    info.abilities.targets.insert(PlainName(AsString(target), "a target"));
  for (const auto target : stated.getRuns())
    info.abilities.runs.insert(PlainName(AsString(target), "a target"));
  for (const auto target : stated.getMeasures())
    info.abilities.measures.insert(PlainName(AsString(target), "a target"));
  info.abilities.trusted_by = caller.trusted_by;
  // An admin can read every team's weights anyway.
  info.abilities.trusted_by_all = caller.role == schema::Role::ADMIN;
  return info;
}

std::shared_ptr<RemoteTier> TierFor(const std::string& settings, Mailbox& mailbox) {
  if (settings.empty()) return nullptr;
  return std::make_shared<RemoteTier>(*Parsed<schema::RemoteCache>(settings), mailbox);
}

}  // namespace

Coordinator::Coordinator(const std::filesystem::path& folder, const CoordinatorSettings& settings,
                         Sender send, std::function<void()> wake)
    : limits_(settings.limits),
      send_(std::move(send)),
      mailbox_(std::move(wake)),
      store_(folder / "db", settings.database, settings.clock),
      access_(store_),
      records_(store_),
      scheduler_(settings.limits, RandomId() / 2 + 1),
      pipeline_(store_, records_, scheduler_, settings.clock),
      builds_(store_, records_, pipeline_, send_, settings.clock, settings.keep,
              TierFor(settings.remote, mailbox_)),
      space_(store_, [this] { return Roots(); }),
      build_desk_(store_, space_, builds_, pipeline_, scheduler_, mailbox_),
      admin_desk_{store_, records_, space_, builds_, access_, folder},
      registry_desk_(store_, space_, settings.clock),
      trial_desk_(store_, space_, registry_desk_, scheduler_, send_),
      tuning_desk_(store_, records_, scheduler_, send_, settings.clock) {}

std::vector<Digest> Coordinator::Roots() {
  std::vector<Digest> roots = builds_.Roots();
  registry_desk_.AddRoots(roots);
  trial_desk_.AddRoots(roots);
  return roots;
}

void Coordinator::OpenMail() {
  for (const std::function<void()>& work : mailbox_.Take()) {
    work();
    CarryCommands();
  }
}

std::string Coordinator::Show(const Glance& glance) {
  Reply reply;
  const std::optional<Caller> caller =
      glance.token ? access_.HolderOf(*glance.token) : LocalCaller();
  if (!caller) {
    WriteFailure(
        InvalidInput("the token is unknown, or its key is revoked; kiln keys token prints one"),
        reply->initFailure());
  } else if (glance.build.empty()) {
    build_desk_.WriteOverview(*caller, true, reply->initOverview());
    admin_desk_.WriteStats(*caller, reply->getOverview().initStore());
    tuning_desk_.WriteRuns(*caller, reply->getOverview());
  } else {
    Draft<schema::BuildRequest> request;
    request->initWatch().setEpoch(glance.epoch);
    request->getWatch().setCursor(glance.cursor);
    build_desk_.WriteProgress(*caller, glance.build, request->getWatch(), reply->initProgress());
  }
  return reply.Bytes();
}

void Coordinator::Receive(const Received& received) {
  if (!received.message) return scheduler_.Transferring(received.peer.name);
  vitals_.bytes_received += received.message->size();
  Reply reply;
  try {
    const Parsed<schema::ToCoordinator> message(*received.message);
    reply->setCall(message->getCall());
    Handle(received.peer, *message, *reply);
  } catch (const UnknownBuild& unknown) {
    reply->setUnknownBuild(unknown.id());
  } catch (...) {
    const Error error = CurrentError();
    ++vitals_.requests_refused;
    LogWarning("request refused", {{"error", error.what()}});
    WriteFailure(error, reply->initFailure());
  }
  if (reply->getCall() != 0 || !reply->isDone()) {
    std::string bytes = reply.Bytes();
    if (bytes.size() > kMaxMessageBytes) {
      WriteFailure(Unsupported("the answer is past the limit of ", kMaxMessageBytes >> 20, " MiB"),
                   reply->initFailure());
      bytes = reply.Bytes();
    }
    send_(received.peer.name, std::move(bytes));
  }
  CarryCommands();
}

void Coordinator::Handle(const Peer& peer, schema::ToCoordinator::Reader message,
                         schema::FromCoordinator::Builder answer) {
  const Caller caller = access_.Authorise(peer, message);
  if (message.isPing()) return;
  if (message.isBuild()) return build_desk_.Handle(caller, peer, message.getBuild(), answer);
  if (message.isOverview()) return build_desk_.WriteOverview(caller, false, answer.initOverview());
  if (message.isAdmin()) return admin_desk_.Handle(caller, peer, message.getAdmin(), answer);
  if (message.isRegistry()) return registry_desk_.Handle(caller, message.getRegistry(), answer);
  if (message.isTrial()) return trial_desk_.Handle(caller, peer.name, message.getTrial(), answer);
  if (message.isTuning())
    return tuning_desk_.Handle(caller, peer.name, message.getTuning(), answer);
  if (message.isBorrow())
    return answer.setChunk(AsData(trial_desk_.Lend(caller, message.getBorrow())));
  HandleWorker(caller, peer, message);
}

void Coordinator::HandleWorker(const Caller& caller, const Peer& peer,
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
    const WorkerInfo info = InfoOf(heartbeat.getAbilities(), caller);
    if (!is_known)
      LogInfo("worker joined",
              {{"host", info.host}, {"key", caller.name}, {"compiler", info.abilities.compiler}});
    scheduler_.Heartbeat(name, info, heartbeat.getLease());
    if (heartbeat.getReceiving()) scheduler_.Transferring(name);
  } else if (message.isFinished()) {
    scheduler_.Finished(name, message.getFinished().getLease(),
                        ReadOutcome(message.getFinished().getOutcome()));
  } else if (message.isWorkerLost()) {
    const std::string cause = AsString(message.getWorkerLost().getCause());
    if (is_known) LogInfo("worker left", {{"worker", known->second.label}, {"cause", cause}});
    scheduler_.WorkerDied(name, cause);
  } else {
    throw Unsupported("this coordinator does not know that request");
  }
}

void Coordinator::Tick() {
  scheduler_.Tick(scheduler_.now() + kTickInterval);
  std::vector<std::string> gone;
  for (const auto& [name, worker] : scheduler_.workers()) {
    if (!worker.lease || scheduler_.now() - worker.heard <= kSuspiciousSilence) continue;
    if (!send_(name, News())) gone.push_back(name);
  }
  for (const std::string& name : gone) scheduler_.WorkerLost(name, "its connection closed");
  CarryCommands();
  trial_desk_.Tick();
  tuning_desk_.Tick();
  std::string trouble;
  try {
    space_.Tick(scheduler_.now());
    builds_.Tick(kTickInterval);
    store_.database().RequireRoomFor(kChunkBytes);
  } catch (...) {
    trouble = CurrentError().what();
  }
  if (trouble != vitals_.trouble && !trouble.empty())
    LogWarning("store failed", {{"error", trouble}});
  vitals_.trouble = trouble;
  CarryCommands();
}

void Coordinator::CarryCommands() {
  builds_.TakeEndings();
  while (const std::optional<Scheduler::Command> command = scheduler_.NextCommand()) {
    std::visit([&](const auto& each) { Carry(each); }, *command);
    builds_.TakeEndings();
  }
}

void Coordinator::Carry(const Scheduler::Assign& assign) try {
  const Pipeline::Input input =
      trial_desk_.Has(assign.key)
          ? Pipeline::Input{schema::JobKind::TRIAL, trial_desk_.InputOf(assign.key)}
      : tuning_desk_.Has(assign.key) ? tuning_desk_.InputOf(assign.key)
                                     : pipeline_.BeginTry(assign.key);
  ++vitals_.jobs_started.at(static_cast<size_t>(input.kind));
  Reply reply;
  auto job = reply->initJob();
  job.setLease(assign.lease);
  job.setKind(input.kind);
  job.setInput(AsData(input.bytes));
  job.setMilliseconds(limits_.job.count());
  if (!send_(assign.worker, reply.Bytes())) scheduler_.WorkerLost(assign.worker, "");
} catch (...) {
  scheduler_.Finished(assign.worker, assign.lease, CurrentError());
}

void Coordinator::Carry(const Scheduler::Tried& tried) {
  const auto* error = std::get_if<Error>(&tried.outcome);
  if (error != nullptr && error->kind() >= ErrorKind::kTransient) {
    ++vitals_.tries_failed;
    LogWarning("try failed",
               {{"job", tried.key.Hex()}, {"worker", tried.label}, {"error", error->what()}});
  }
  if (trial_desk_.Has(tried.key)) return trial_desk_.EndTry(tried);
  tuning_desk_.Has(tried.key) ? tuning_desk_.EndTry(tried) : pipeline_.EndTry(tried);
}

Vitals Coordinator::vitals() {
  Vitals now = vitals_;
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

}  // namespace kiln
