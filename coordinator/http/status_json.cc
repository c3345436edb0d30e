#include "coordinator/http/status_json.h"

#include <algorithm>
#include <set>

#include "base/digest.h"
#include "base/message.h"
#include "protocol/schema/wire.h"

namespace kiln::coordinator {
namespace {

using protocol::NameOf;

using Json = nlohmann::ordered_json;

double SecondsOf(int64_t microseconds) {
  return std::chrono::duration<double>(WallTime(microseconds)).count();
}

// Returns null for 0, which stands for an event that has not happened.
Json TimeJson(int64_t microseconds) {
  return microseconds == 0 ? Json() : Json(TimeText(WallTime(microseconds)));
}

std::string Words(capnp::List<capnp::Text>::Reader list) {
  std::vector<std::string> words;
  for (const auto word : list) words.push_back(AsString(word));
  return Join(words, " ");
}

Json WorkersJson(schema::Overview::Workers::Reader workers) {
  const auto capabilities = workers.getCapabilities();
  return {{"host", AsString(capabilities.getHost())},
          {"workers", workers.getCount()},
          {"busy", workers.getBusy()},
          {"hardware", AsString(capabilities.getHardware())},
          {"compiler", AsString(capabilities.getCompiler())},
          {"targets", Words(capabilities.getTargets())},
          {"runs", Words(capabilities.getRuns())},
          {"measures", Words(capabilities.getMeasures())}};
}

Json PoolJson(schema::Overview::Pool::Reader pool) {
  const bool quarantined = pool.getQuarantine().size() > 0;
  return {{"host", AsString(pool.getHost())},
          {"workers", pool.getWorkers()},
          {"tries_failed", pool.getTriesFailed()},
          {"last_failure", AsString(pool.getLastFailure())},
          {"quarantine", AsString(pool.getQuarantine())},
          {"quarantine_seconds_left", quarantined ? Json(pool.getSecondsLeft()) : Json()}};
}

Json TagJson(schema::TeamTag::Reader tag) {
  Json versions = Json::array();
  for (const auto version : tag.getTag().getVersions()) {
    Json bundles = Json::array();
    for (const auto bundle : version.getBundles()) {
      bundles.push_back({{"target", AsString(bundle.getTarget())},
                         {"digest", Digest::FromBytes(AsView(bundle.getDigest())).Hex()},
                         {"bytes", bundle.getSize()}});
    }
    versions.push_back({{"time", TimeJson(version.getTime())},
                        {"by", AsString(version.getBy())},
                        {"bundles", bundles}});
  }
  return {{"team", AsString(tag.getTeam())},
          {"name", AsString(tag.getTag().getName())},
          {"versions", versions}};
}

Json TuningJson(schema::TuningRun::Reader run) {
  // A run whose client has been silent for this long is shown as stopped. A client reports only
  // when a round ends, but a round seldom takes this long.
  constexpr std::chrono::minutes kSilence(2);
  Json points = Json::array();
  Json last = {{"seconds", 0}, {"speedup", 1}};
  for (const auto point : run.getPoints())
    points.push_back(last = {{"seconds", point.getSeconds()}, {"speedup", point.getSpeedup()}});
  const bool silent = WallClock() - WallTime(run.getUpdated()) > kSilence;
  return {{"id", AsString(run.getId())},
          {"team", AsString(run.getTeam())},
          {"state", run.getFinished() ? "finished" : (silent ? "stopped" : "running")},
          {"updated", TimeJson(run.getUpdated())},
          {"budget", run.getBudget()},
          {"seconds", last["seconds"]},
          {"speedup", last["speedup"]},
          {"models", run.getModels()},
          {"kernels", run.getKernels()},
          {"candidates", run.getCandidates()},
          {"points", points}};
}

Json UsageJson(schema::StoreStats::Usage::Reader usage) {
  return {{"entries", usage.getEntries()},
          {"bytes", usage.getBytes()},
          {"limit", usage.getLimit() == 0 ? Json() : Json(usage.getLimit())}};
}

Json TeamJson(schema::StoreStats::Usage::Reader usage) {
  const auto kernels = static_cast<double>(usage.getKernels());
  Json team = {
      {"team", AsString(usage.getTeam())},
      {"kernels", usage.getKernels()},
      {"compiled", usage.getCompiled()},
      {"hit_rate",
       kernels == 0 ? Json() : Json(1 - static_cast<double>(usage.getCompiled()) / kernels)},
      {"seconds_saved", SecondsOf(usage.getSaved())}};
  team.update(UsageJson(usage));
  return team;
}

Json ModelJson(schema::ModelResult::Reader result) {
  const auto kernels = ToVector(result.getKernels());
  return {{"index", result.getIndex()},
          {"name", AsString(result.getLabel().getName())},
          {"target", AsString(result.getLabel().getTarget())},
          {"status", result.hasFailure() ? "failed" : "ok"},
          {"error", AsString(result.getFailure().getMessage())},
          {"kernels", kernels.size()},
          {"compiled",
           std::ranges::count(kernels, true, &schema::ModelResult::Kernel::Reader::getCompiled)}};
}

}  // namespace

Json BuildJson(schema::BuildStatus::Reader status) {
  const auto settings = status.getSettings();
  const double progress = protocol::ProgressOf(status, status.getSucceeded() + status.getFailed());
  const double seconds = SecondsOf(std::max<int64_t>(
      0, (status.getEnded() == 0 ? WallClock().count() : status.getEnded()) - status.getCreated()));
  const bool moving = status.getState() == schema::BuildStatus::State::RUNNING && progress > 0 &&
                      status.getObstacle().size() == 0;
  return {{"id", AsString(status.getId())},
          {"team", AsString(status.getTeam())},
          {"state", NameOf(status.getState())},
          {"priority", NameOf(settings.getPriority())},
          {"compiler", AsString(settings.getCompiler())},
          {"models", settings.getSize()},
          {"succeeded", status.getSucceeded()},
          {"failed", status.getFailed()},
          {"progress", progress},
          {"seconds", seconds},
          {"seconds_left", moving ? Json(seconds * (1 - progress) / progress) : Json()},
          {"created", TimeJson(status.getCreated())},
          {"ended", TimeJson(status.getEnded())},
          {"kept_until", TimeJson(status.getExpires())},
          {"obstacle", AsString(status.getObstacle())},
          {"waiting", AsString(status.getWaiting())},
          {"by", AsString(status.getBy())},
          {"warning", AsString(status.getWarning())}};
}

Json OverviewJson(schema::Overview::Reader overview) {
  Json all = {{"builds", Json::array()}, {"workers", Json::array()}};
  for (const auto build : overview.getBuilds()) all["builds"].push_back(BuildJson(build));
  for (const auto workers : overview.getWorkers()) all["workers"].push_back(WorkersJson(workers));
  all["failing_hosts"] = all["troubles"] = Json::array();
  for (const auto pool : overview.getPools()) all["failing_hosts"].push_back(PoolJson(pool));
  for (const auto trouble : overview.getTroubles()) all["troubles"].push_back(AsString(trouble));
  if (!overview.hasStore()) return all;
  all["tags"] = Json::array();
  for (const auto tag : overview.getTags()) all["tags"].push_back(TagJson(tag));
  all["tunings"] = Json::array();
  for (const auto run : overview.getTunings()) all["tunings"].push_back(TuningJson(run));
  all["teams"] = Json::array();
  for (const auto team : overview.getStore().getTeams()) all["teams"].push_back(TeamJson(team));
  all["store"] = UsageJson(overview.getStore().getTotal());
  all["store"]["disk_bytes"] = overview.getStore().getDiskBytes();
  all["store"]["free_bytes"] = overview.getStore().getFreeBytes();
  const int64_t backed_up = overview.getStore().getBackedUp();
  all["store"]["backed_up"] = TimeJson(backed_up);
  all["store"]["seconds_since_backup"] =
      backed_up == 0 ? Json() : Json(std::max(0.0, SecondsOf(WallClock().count() - backed_up)));
  return all;
}

Json ProgressJson(schema::Progress::Reader progress) {
  Json models = Json::array();
  Json jobs = Json::array();
  std::set<std::pair<std::string, int64_t>> seen;
  for (const auto result : progress.getResults()) {
    models.push_back(ModelJson(result));
    for (const auto span : result.getSpans()) {
      if (!seen.emplace(AsString(span.getWorker()), span.getStart()).second) continue;
      jobs.push_back({{"worker", AsString(span.getWorker())},
                      {"kind", NameOf(span.getKind())},
                      {"model", result.getIndex()},
                      {"start", SecondsOf(span.getStart() - progress.getStatus().getCreated())},
                      {"seconds", SecondsOf(span.getDuration())},
                      {"error", AsString(span.getFailure())}});
    }
  }
  // The epoch and the cursor are strings, because JavaScript's numbers have only 53 bits.
  return {{"build", BuildJson(progress.getStatus())},
          {"models", std::move(models)},
          {"jobs", std::move(jobs)},
          {"epoch", Cat(progress.getEpoch())},
          {"cursor", Cat(progress.getCursor())},
          {"more", progress.getMore()}};
}

}  // namespace kiln::coordinator
