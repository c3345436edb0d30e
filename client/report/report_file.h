#pragma once

// Reports as JSON. docs/command-line.md lists the fields.

#include <filesystem>
#include <nlohmann/json_fwd.hpp>

#include "client/report/report.h"

namespace kiln::client {

// Writes a report as JSON. docs/command-line.md lists the fields.
void WriteReport(const std::filesystem::path& path, const Report& report);

// Reads a report, but only the fields that comparisons need. Paths in it are resolved against the
// folder that the file is in now. Throws an invalid-input error that names the file and the field.
Report ReadReport(const std::filesystem::path& path);

// These do the same for one model of a report that is in `folder`.
nlohmann::ordered_json JsonOfModel(const ModelResult& model, const std::filesystem::path& folder);
ModelResult ModelOfJson(const nlohmann::json& json, const std::filesystem::path& folder);

}  // namespace kiln::client
