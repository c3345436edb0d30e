#pragma once

// A farm's state as JSON, for `kiln status` and the dashboard's API. docs/dashboard.md lists the
// fields.

#include <nlohmann/json.hpp>

#include "protocol/farm.capnp.h"

namespace kiln {

// In UTC. Null for a time that has not come.
nlohmann::ordered_json TimeJson(int64_t microseconds);

nlohmann::ordered_json BuildJson(schema::BuildStatus::Reader status);
nlohmann::ordered_json OverviewJson(schema::Overview::Reader overview);
nlohmann::ordered_json ProgressJson(schema::Progress::Reader progress);

}  // namespace kiln
