#pragma once

// A trial runs bundles to check their outputs or to time them. Clients and workers share this code.

#include <deque>
#include <span>
#include <string>
#include <vector>

#include "protocol/schema/farm.capnp.h"
#include "runtime/bundle.h"
#include "runtime/tensor_view.h"

namespace kiln::worker {

void WriteTensors(std::span<const runtime::TensorView> tensors, schema::TensorSet::Builder out);
// Returns views that point into the message. Throws an invalid-input error if a tensor's type is
// unknown or its size does not match its shape.
std::vector<runtime::TensorView> ReadTensors(schema::TensorSet::Reader set);

// Runs a trial in this process, and returns a serialised TrialResult. Throws an unsupported error
// if this machine cannot run one of the bundles.
std::string RunTrial(const std::deque<runtime::Bundle>& bundles, schema::Trial::Reader trial);

// The subcommand of `kiln` that RunTrialHere starts.
inline constexpr const char* kTrialSubcommand = "trial-process";

// Does RunTrial in a child process, so that a bundle that crashes or hangs is an error like any
// other.
std::string RunTrialHere(const std::vector<std::filesystem::path>& bundles,
                         const std::string& trial);
// The main function of that child, given the arguments after its subcommand.
int RunTrialProcess(std::span<char*> arguments);

}  // namespace kiln::worker
