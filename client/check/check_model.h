#pragma once

// The work of `kiln check`.

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "client/check/check.h"

namespace kiln::client {

// Writes the bundle of a request, and returns whether that worked. It reports failures itself.
using CompileRequest = std::function<bool(const Request&)>;

// Compiles the model, runs it with guard bytes around every buffer, and compares its outputs with
// the reference evaluator's. It adds seeded data to `inputs` for those that are missing. Returns
// nothing if the model does not compile.
std::optional<std::vector<OutputCheck>> CheckModel(const Request& request,
                                                   const CompileRequest& compile, int threads,
                                                   uint64_t seed, Arrays& inputs);

// Compiles the model again with listings, and returns what FirstDifferingGroup says about it.
// Returns nothing if it does not compile.
std::optional<std::string> LocateDifference(const Request& request, const CompileRequest& compile,
                                            const Arrays& inputs);

}  // namespace kiln::client
