#pragma once

// Lists and changes tags, which are the names of a team's published bundles.

#include <string>
#include <vector>

#include "base/digest.h"
#include "client/rpc/farm.h"

namespace kiln::client {

// One bundle of one version of a tag.
struct TaggedBundle {
  std::string tag;
  uint32_t age = 0;  // 0 for the present version, 1 for the one before it, and so on.
  std::string target;
  Digest digest;
  Digest source_digest;
  uint64_t bytes = 0;
  WallTime time{};                   // When the tag was moved to it.
  std::string by;                    // The name of the access key that moved it.
  std::vector<std::string> targets;  // Those of a universal bundle.
};

std::vector<std::string> TargetsOf(schema::Published::Reader bundle);

// Returns the bundles of the tags whose names start with `prefix`, sorted by tag. With `history`,
// those of earlier versions are included.
std::vector<TaggedBundle> ListTags(const std::string& prefix, bool history, Farm& farm);
// Returns the bundles of a tag's present version. Throws an invalid-input error if there is no such
// tag.
std::vector<TaggedBundle> BundlesOfTag(const std::string& tag, Farm& farm);

// Each of these changes takes effect once, even if its request has to be sent again.

// Points the tag at these bundles. It keeps its bundles for other targets if they were compiled
// from the same source.
void PointTag(const std::string& tag, const std::vector<Digest>& bundles, Farm& farm);
// Gives the tag exactly the bundles of the tag `from`.
void CopyTag(const std::string& tag, const std::string& from, Farm& farm);
// Gives the tag the bundles that it had before its last change.
void RollBackTag(const std::string& tag, Farm& farm);
// Drops the tag and its history. Throws an invalid-input error if there is no such tag.
void RemoveTag(const std::string& tag, Farm& farm);

}  // namespace kiln::client
