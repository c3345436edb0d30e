#pragma once

#include <string>

#include "coordinator/metrics.h"

namespace kiln::coordinator {

// Returns the metrics in Prometheus's text format, as /metrics serves them.
std::string PrometheusText(const Metrics& metrics);

}  // namespace kiln::coordinator
