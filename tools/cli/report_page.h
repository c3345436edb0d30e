#pragma once

#include <string>

#include "client/report/report.h"

namespace kiln::cli {

// Returns the page of `--html` for a build or a check.
std::string ReportPage(const client::Report& report);

}  // namespace kiln::cli
