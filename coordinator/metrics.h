#pragma once

#include <string>

#include "coordinator/vitals.h"

namespace kiln {

// In Prometheus's text format.
std::string MetricsOf(const Vitals& vitals);

}  // namespace kiln
