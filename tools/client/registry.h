#pragma once

// Bundles to and from a team's registry, as chunks.

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "artifacts/remote_cache.h"
#include "tools/client/farm.h"

namespace kiln {

struct Transfer {
  Digest digest;
  std::string target;
  uint64_t bytes = 0;
  uint64_t moved = 0;  // Over the wire.
};

// The tag moves once, when all the bundles are there. With `remote`, they go there too.
std::vector<Transfer> Publish(const std::vector<std::filesystem::path>& bundles,
                              const std::string& tag, Farm& farm, RemoteCache* remote);

struct FetchOptions {
  std::string target;  // Empty, or `host`, means the best that this CPU runs.
  std::filesystem::path output;
  // Bundles whose chunks need not travel, besides the one at `output`.
  std::vector<std::filesystem::path> reuse;
  TrustedKeys trusted;
};

// `name` is a tag or a digest. `remote` is asked for a bundle that the farm lacks. The output
// changes only if all is verified.
Transfer Fetch(const std::string& name, const FetchOptions& options, Farm& farm,
               RemoteCache* remote);

// Those whose names start with `prefix`, in order.
void ForEachTag(const std::string& prefix, Farm& farm,
                const std::function<void(schema::Tag::Reader)>& visit);
// Throws an invalid-input error if there is none.
Parsed<schema::Tag> TagNamed(const std::string& name, Farm& farm);

// A request that changes a tag, once however often it is repeated.
void ChangeTag(const std::string& tag, Farm& farm,
               const std::function<void(schema::RegistryRequest::Builder)>& fill);
void PointTag(const std::string& tag, const std::vector<Digest>& bundles, Farm& farm);

}  // namespace kiln
