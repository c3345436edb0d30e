#pragma once

#include <filesystem>
#include <functional>
#include <vector>

#include "artifacts/digest.h"
#include "compiler/onnx/model_file.h"
#include "protocol/jobs.capnp.h"

namespace kiln {

// Writes the bundle of a manifest, with a model's weights. Returns the digest of the file.
// `source_digest` and `check_in` are those of BundleInputs.
Digest Assemble(schema::Manifest::Reader manifest, const std::vector<WeightView>& weights,
                const std::function<Digest()>& source_digest, const std::filesystem::path& path,
                const std::function<void()>& check_in);

}  // namespace kiln
