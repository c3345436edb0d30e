#pragma once

#include "tools/client/farm.h"
#include "tools/client/report.h"
#include "tools/client/request.h"

namespace kiln {

// With kAuto, a bundle goes to a worker only if this machine cannot run it.
enum class RunOn : uint8_t { kAuto, kClient, kWorker };

struct AssessOptions {
  bool check = false;
  bool bench = false;
  RunOn run_on = RunOn::kAuto;
  int threads = 1;
  uint64_t seed = 0;
};

// Checks and times the bundle of a request, as far as the options ask, and notes what came of it,
// also for a model that did not compile. The farm, if there is one, caches reference outputs.
void Assess(const Request& request, const AssessOptions& options, Farm* farm, ModelResult& result);

}  // namespace kiln
