#pragma once

// Reports as JSON. docs/command-line.md lists the fields.

#include <filesystem>

#include "tools/client/report.h"

namespace kiln {

void WriteReport(const std::filesystem::path& path, const Report& report);

// Reads what comparisons need. Paths are followed from where the file is now. Throws an
// invalid-input error that names the file and the field.
Report ReadReport(const std::filesystem::path& path);

}  // namespace kiln
