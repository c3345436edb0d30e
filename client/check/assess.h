#pragma once

// The work of `kiln compile --check` and `--bench`.

#include "client/build/request.h"
#include "client/check/peer_options.h"
#include "client/report/report.h"
#include "client/rpc/farm.h"

namespace kiln::client {

// Where a bundle is run. With kAuto, it goes to a worker only if this machine cannot run it.
enum class RunOn : uint8_t { kAuto, kClient, kWorker };

struct AssessOptions {
  bool check = false;
  bool bench = false;
  RunOn run_on = RunOn::kAuto;
  int threads = 1;
  uint64_t seed = 0;
  PeerOptions peer;
};

// Checks and times the bundle of a request, as far as the options ask, and records the outcome in
// `result.check`, `result.bench` and `result.peer`. Errors are recorded there too, and a model that
// did not compile is marked as not run. `farm` caches reference outputs and runs bundles on
// workers; it may be null.
void Assess(const Request& request, const AssessOptions& options, Farm* farm, ModelResult& result);

}  // namespace kiln::client
