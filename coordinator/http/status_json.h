#pragma once

// Converts a farm's state to JSON, for `kiln status` and the dashboard's API. docs/dashboard.md
// lists the fields.

#include <nlohmann/json.hpp>

#include "protocol/schema/farm.capnp.h"

namespace kiln::coordinator {

nlohmann::ordered_json BuildJson(schema::BuildStatus::Reader status);
nlohmann::ordered_json OverviewJson(schema::Overview::Reader overview);
nlohmann::ordered_json ProgressJson(schema::Progress::Reader progress);

}  // namespace kiln::coordinator
