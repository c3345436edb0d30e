#pragma once

#include <filesystem>
#include <functional>
#include <optional>
#include <vector>

#include "artifacts/bundle/weight_folder.h"
#include "base/digest.h"
#include "compiler/onnx/model_file.h"
#include "protocol/schema/jobs.capnp.h"

namespace kiln::worker {

// Writes the bundle of a manifest to `path`, with the model's weights, and runs the manifest's
// precomputation on the way. Returns the digest of the file. artifacts::BundleInputs describes
// `source_digest`, `check_in` and `hashes`. Unless `folder` is null, the larger weights go there.
std::optional<Digest> Assemble(schema::Manifest::Reader manifest,
                               const std::vector<compiler::WeightView>& weights,
                               const std::function<Digest()>& source_digest,
                               const std::filesystem::path& path,
                               const std::function<void()>& check_in,
                               artifacts::WeightFolder* folder = nullptr, bool hashes = true);

}  // namespace kiln::worker
