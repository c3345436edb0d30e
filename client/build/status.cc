#include "client/build/status.h"

#include <map>

#include "client/rpc/watch.h"
#include "coordinator/http/status_json.h"

namespace kiln::client {
namespace {

using Json = nlohmann::ordered_json;

}  // namespace

Json StatusOfFarm(Farm& farm) {
  return coordinator::OverviewJson(farm.Ask([](auto call) { call.setOverview(); })->getOverview());
}

Json StatusOfBuild(const std::string& id, Farm& farm) {
  std::map<uint32_t, Json> failures;
  const Farm::Answer last = Watch(farm, id).CatchUp([&](schema::ModelResult::Reader result) {
    if (!result.hasFailure()) return;
    failures[result.getIndex()] = {{"name", AsString(result.getLabel().getName())},
                                   {"target", AsString(result.getLabel().getTarget())},
                                   {"error", AsString(result.getFailure().getMessage())}};
  });
  Json build = coordinator::BuildJson(last->getProgress().getStatus());
  Json& list = build["failures"] = Json::array();
  for (const auto& [index, failure] : failures) list.push_back(failure);
  return build;
}

std::string ObstacleOf(const std::string& id, Farm& farm) {
  return AsString(Watch(farm, id).Next()->getProgress().getStatus().getObstacle());
}

Trace TraceOf(const std::string& id, Farm& farm) {
  Trace trace;
  Watch(farm, id).CatchUp([&](schema::ModelResult::Reader result) { trace.Add(result); });
  return trace;
}

void CancelBuild(const std::string& id, Farm& farm) {
  farm.Ask(About(id, [](auto request) { request.setCancel(); }));
}

void ForgetBuild(const std::string& id, Farm& farm) {
  farm.Ask(About(id, [](auto request) { request.setForget(); }));
}

}  // namespace kiln::client
