#pragma once

// The work of `kiln check`.

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "client/check/check.h"
#include "client/check/peer_options.h"

namespace kiln::client {

// Writes the bundle of a request, and returns whether that worked. It reports failures itself.
using CompileRequest = std::function<bool(const Request&)>;

struct CheckOptions {
  int threads = 0;  // 0 means one for each CPU.
  uint64_t seed = 0;
  PeerOptions peer;  // If it is wanted, the two are also timed.
};

// Compiles the model, runs it with guard bytes around every buffer, and compares its outputs with
// ONNX Runtime's if it is asked to and can, or else with the reference evaluator's. It adds seeded
// data to `inputs` for those that are missing, and records the outcome in `result` after `compile`
// has returned. Returns nothing if the model does not compile.
std::optional<std::vector<OutputCheck>> CheckModel(const Request& request,
                                                   const CompileRequest& compile,
                                                   const CheckOptions& options, Arrays& inputs,
                                                   ModelResult& result);

// Compiles the model again with listings, and returns what FirstDifferingGroup says about it.
// Returns nothing if it does not compile.
std::optional<std::string> LocateDifference(const Request& request, const CompileRequest& compile,
                                            const Arrays& inputs);

}  // namespace kiln::client
