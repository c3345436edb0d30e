#include "coordinator/tuning/tuning_service.h"

#include <algorithm>

namespace kiln::coordinator {
namespace {

using Kind = schema::JobKind;
using Request = schema::TuningRequest;
using Run = Parsed<schema::TuningRun>;

constexpr std::chrono::seconds kClientTimeout(30);
constexpr int64_t kMaxRoundsPerTeam = 1024;
constexpr const char* kRunRecords = "tuning-run/";
constexpr size_t kMaxRunsPerTeam = 20;
constexpr size_t kMaxRunBytes = size_t{64} << 10;

std::string RunRecord(const std::string& team, capnp::Text::Reader id) {
  return Cat(kRunRecords, team, "/", protocol::PlainName(AsString(id), "a run"));
}

// Returns the runs whose records start with `prefix`, the most recently updated first.
std::vector<Run> RunsUnder(artifacts::Store& store, const std::string& prefix) {
  std::vector<Run> runs;
  store.ForEachRecord(prefix,
                      [&](std::string_view, std::string_view run) { runs.emplace_back(run); });
  std::ranges::sort(runs, std::greater(), [](const Run& run) { return run->getUpdated(); });
  return runs;
}

}  // namespace

void TuningService::Handle(const Caller& caller, const std::string& peer, Request::Reader request,
                           schema::FromCoordinator::Builder answer) {
  switch (request.which()) {
    case Request::ROUND:
      return Ask(caller, peer, request.getRound(), answer);
    case Request::NOTE:
      return Note(caller.team, request.getNote());
    case Request::RECALL:
      return answer.setChunk(
          AsData(store_.ReadRecord(RunRecord(caller.team, request.getRecall())).value_or("")));
    case Request::GET: {
      const std::shared_ptr<const NamedSet> named = records_.SetFor(AsString(request.getGet()));
      return answer.setChunk(AsData(named ? named->set.Bytes() : artifacts::TuningSet().Bytes()));
    }
  }
  throw Unsupported("this coordinator does not know that request");
}

std::string TuningService::ObstacleOf(const Round& round) const {
  for (const bool measures : {true, false}) {
    const Requirements requirements{
        .compiler = round.compiler, .target = round.work.target(), .measures = measures};
    if (!scheduler_.HasWorkerFor(requirements))
      return Cat("no worker with this compiler ",
                 measures ? "has the hardware to measure " : "compiles for ", requirements.target);
  }
  return "";
}

void TuningService::Ask(const Caller& caller, const std::string& peer,
                        Request::Round::Reader request, schema::FromCoordinator::Builder answer) {
  const Digest id = DigestOf(Cat("round ", caller.team, " ", request.getId()));
  if (!rounds_.contains(id)) {
    if (std::ranges::count(rounds_, caller.team, [](const auto& entry) {
          return entry.second.share.team;
        }) >= kMaxRoundsPerTeam)
      throw Transient("the team is at the limit of ", kMaxRoundsPerTeam, " rounds at once");
    const auto priority = static_cast<schema::Priority>(request.getPriority());
    Require(priority <= schema::Priority::HIGH, "there is no such priority");
    Round round{{request, caller.team, store_, records_},
                {caller.team, priority},
                protocol::PlainName(AsString(request.getCompiler()), "a compiler")};
    round.built.resize(round.work.jobs().size());
    const Round& added = rounds_.emplace(id, std::move(round)).first->second;
    for (size_t i = 0; i < added.built.size(); ++i)
      Want(id, i, Kind::CANDIDATE, added.work.jobs()[i]);
  }
  Round& round = rounds_.at(id);
  round.peer = peer;
  round.asked = scheduler_.now();
  if (!round.outcome) {
    const std::string obstacle = ObstacleOf(round);
    if (obstacle.empty() || scheduler_.expects_workers()) return;
    round.outcome = Transient(obstacle);
  }
  if (const auto* error = std::get_if<Error>(&*round.outcome)) {
    protocol::WriteFailure(*error, answer.initFailure());
  } else {
    answer.setChunk(AsData(std::get<std::string>(*round.outcome)));
  }
  Drop(id);
}

void TuningService::Want(const Digest& id, size_t number, Kind kind, std::string input) {
  Round& round = rounds_.at(id);
  // A round that was dropped and is asked for again must not get the results of its old jobs.
  const Digest key = DigestOf(RandomName() + id.Hex());
  scheduler_.Want({key,
                   kind,
                   {.compiler = round.compiler,
                    .target = round.work.target(),
                    .measures = kind == Kind::MEASURE}},
                  round.share);
  round.awaited.insert(key);
  jobs_.emplace(key, RoundJob{id, number, std::move(input)});
}

void TuningService::EndTry(const Scheduler::Tried& tried) {
  if (!tried.last || !jobs_.contains(tried.key)) return;
  const RoundJob job = std::move(jobs_.extract(tried.key).mapped());
  Round& round = rounds_.at(job.round);
  round.awaited.erase(tried.key);
  try {
    if (tried.kind == Kind::CANDIDATE) {
      round.built[job.number] = tried.outcome;
      if (round.awaited.empty())
        Want(job.round, 0, Kind::MEASURE, round.work.MeasureJobFor(std::exchange(round.built, {})));
      return;
    }
    if (const auto* error = std::get_if<Error>(&tried.outcome)) throw Error(*error);
    round.outcome =
        round.work.Conclude(*Parsed<schema::Measurement>(std::get<std::string>(tried.outcome)),
                            tried.supplier, clock_());
  } catch (...) {
    round.outcome = CurrentError();
  }
  send_(round.peer, protocol::Notification());
}

void TuningService::Drop(const Digest& id) {
  const auto round = rounds_.extract(id);
  for (const Digest& key : round.mapped().awaited) {
    scheduler_.Withdraw(key, round.mapped().share);
    jobs_.erase(key);
  }
}

void TuningService::Tick() {
  std::vector<Digest> abandoned;
  for (const auto& [id, round] : rounds_) {
    if (scheduler_.now() - round.asked > kClientTimeout) abandoned.push_back(id);
  }
  for (const Digest& id : abandoned) Drop(id);
}

void TuningService::Note(const std::string& team, schema::TuningRun::Reader run) {
  Require(run.totalSize().wordCount * sizeof(capnp::word) <= kMaxRunBytes,
          "a run's progress is past the limit of ", kMaxRunBytes >> 10, " KiB");
  Draft<schema::TuningRun> copy(run);
  auto noted = *copy;
  noted.setTeam(team);
  noted.setUpdated(clock_().count());
  artifacts::Batch batch = {{RunRecord(team, run.getId()), copy.Bytes()}};
  for (size_t kept = 1; const Run& old : RunsUnder(store_, Cat(kRunRecords, team, "/"))) {
    if (old->getId() != run.getId() && ++kept > kMaxRunsPerTeam)
      batch.emplace_back(RunRecord(team, old->getId()), std::nullopt);
  }
  store_.WriteRecords(batch, artifacts::Durability::kSurvivesTheProcess);
}

void TuningService::WriteRuns(const Caller& caller, schema::Overview::Builder out) {
  const std::vector<Run> runs =
      RunsUnder(store_, Cat(kRunRecords, caller.all_teams ? "" : caller.team + "/"));
  auto list = out.initTunings(std::min(runs.size(), kMaxRunsPerTeam));
  for (uint32_t i = 0; i < list.size(); ++i) list.setWithCaveats(i, *runs[i]);
}

}  // namespace kiln::coordinator
