#pragma once

// Running bundles for a check or a timing, in the same way on a client and on a worker.

#include <deque>
#include <span>
#include <string>
#include <vector>

#include "protocol/farm.capnp.h"
#include "runtime/bundle.h"
#include "runtime/tensor_view.h"

namespace kiln {

void WriteTensors(std::span<const TensorView> tensors, schema::TensorSet::Builder out);
// The views point into the message. Throws an invalid-input error if a size is not its shape's.
std::vector<TensorView> ReadTensors(schema::TensorSet::Reader set);

// Returns a TrialResult. Throws an unsupported error if this machine cannot run a bundle.
std::string RunTrial(const std::deque<Bundle>& bundles, schema::Trial::Reader trial);

}  // namespace kiln
