#pragma once

#include <filesystem>
#include <functional>
#include <optional>
#include <string_view>
#include <vector>

#include "artifacts/bundle/weight_folder.h"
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

  // Only a bundle with shared weights needs these two, and it calls both before `weight`. The first
  // returns a digest that determines the unpacked bytes of a weight. The second is told the only
  // weights that will be asked for.
  std::function<Digest(schema::WeightSource::Reader)> weight_digest;
  std::function<void(const std::vector<schema::WeightSource::Reader>&)> restrict_to;

  // For a matrix whose transpose is cheaper to get than itself, the first returns its number of
  // columns, and the second is like `weight` for that transpose.
  std::function<int64_t(schema::WeightSource::Reader)> columns_of_transposed = [](auto) {
    return 0;
  };
  std::function<std::string_view(schema::WeightSource::Reader)> transpose;

  // Whether the digest of a whole bundle is wanted. It takes longer than packing and writing do.
  bool hashes = true;
};

// Returns each recipe with the size of its result, including the padding.
std::vector<std::pair<schema::Manifest::Recipe::Reader, uint64_t>> SizedRecipesOf(
    schema::Manifest::Reader manifest);

// Runs the manifest's recipes and writes the bundle to `path`, atomically and in one pass. If an
// intact, unsigned bundle is already there, made from the same source in the same way, it is kept.
// Returns the digest of the file, if that is wanted.
std::optional<Digest> WriteBundle(schema::Manifest::Reader manifest, const BundleInputs& inputs,
                                  const std::filesystem::path& path);

// Does the same, but leaves the larger weights in `folder`. One that is there is not packed again.
Digest WriteSharingBundle(schema::Manifest::Reader manifest, const BundleInputs& inputs,
                          const std::filesystem::path& path, WeightFolder& folder);

}  // namespace kiln::artifacts
