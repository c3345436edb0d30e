#pragma once

#include <filesystem>
#include <functional>

#include "artifacts/digest.h"
#include "compiler/onnx/model_file.h"
#include "protocol/jobs.capnp.h"

namespace kiln {

// Writes the bundle of a manifest, with the weights of `model`. Returns the digest of the file.
// `check_in` is called often, and may throw.
Digest Assemble(
    schema::Manifest::Reader manifest, const ModelFile& model, const std::filesystem::path& path,
    const std::function<void()>& check_in = [] {});

}  // namespace kiln
