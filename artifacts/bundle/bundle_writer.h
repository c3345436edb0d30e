#pragma once

#include <filesystem>
#include <functional>
#include <string_view>

#include "base/digest.h"
#include "protocol/schema/jobs.capnp.h"

namespace kiln::artifacts {

// What WriteBundle needs besides the manifest.
struct BundleInputs {
  // Returns the unpacked bytes of a weight. They need to stay valid only until the next call.
  std::function<std::string_view(schema::WeightSource::Reader)> weight;
  // Is called often during the write. It may throw to cancel it.
  std::function<void()> check_in = [] {};
  // Returns the digest of the model's files. It is called after the last weight has been read, and
  // may throw to keep the bundle from appearing. It may be unset if the model has no files.
  std::function<Digest()> source_digest;
};

// Runs the manifest's recipes and writes the bundle to `path`, atomically and in one pass. If an
// intact, unsigned bundle is already there, made from the same source in the same way, it is kept.
// Returns the digest of the file.
Digest WriteBundle(schema::Manifest::Reader manifest, const BundleInputs& inputs,
                   const std::filesystem::path& path);

}  // namespace kiln::artifacts
