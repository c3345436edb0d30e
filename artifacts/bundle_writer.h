#pragma once

#include <filesystem>
#include <functional>
#include <string_view>

#include "artifacts/digest.h"
#include "protocol/jobs.capnp.h"

namespace kiln {

struct BundleInputs {
  // The bytes need to last only until the next call.
  std::function<std::string_view(schema::WeightSource::Reader)> weight;
  // Called often. It may throw, which abandons the bundle.
  std::function<void()> check_in = [] {};
  // The digest of the model's files, if it has any. It is asked for as late as can be.
  std::function<Digest()> source_digest;
};

// Runs the manifest's recipes and writes the bundle, atomically and in one pass. An intact file in
// place that was made from the same source in the same way is kept. Returns the digest of the file.
Digest WriteBundle(schema::Manifest::Reader manifest, const BundleInputs& inputs,
                   const std::filesystem::path& path);

}  // namespace kiln
