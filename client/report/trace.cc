#include "client/report/trace.h"

#include <nlohmann/json.hpp>

#include "base/digest.h"
#include "base/message.h"
#include "protocol/schema/wire.h"

namespace kiln::client {

void Trace::Add(schema::ModelResult::Reader result) {
  for (const auto span : result.getSpans()) {
    tries_.try_emplace({AsString(span.getWorker()), span.getStart(),
                        Digest::FromBytes(AsView(span.getKey())).Hex()},
                       span.getKind(), AsString(result.getLabel().getName()), span.getDuration(),
                       AsString(span.getFailure()));
  }
}

std::string Trace::Json() const {
  nlohmann::json events = nlohmann::json::array();
  std::map<std::string, size_t> tracks;
  for (const auto& [place, attempt] : tries_) {
    const auto& [worker, start, key] = place;
    const auto [track, is_new] = tracks.try_emplace(worker, tracks.size() + 1);
    if (is_new)
      events.push_back({{"ph", "M"},
                        {"name", "thread_name"},
                        {"pid", 1},
                        {"tid", track->second},
                        {"args", {{"name", worker}}}});
    events.push_back({{"ph", "X"},
                      {"name", Cat(protocol::NameOf(attempt.kind), " ", attempt.model)},
                      {"cat", attempt.failure.empty() ? protocol::NameOf(attempt.kind) : "failed"},
                      {"pid", 1},
                      {"tid", track->second},
                      {"ts", start},
                      {"dur", attempt.duration},
                      {"args", {{"job", key}, {"failure", attempt.failure}}}});
  }
  return nlohmann::json{{"traceEvents", events}}.dump(-1, ' ', false,
                                                      nlohmann::json::error_handler_t::replace) +
         "\n";
}

}  // namespace kiln::client
