#pragma once

#include "artifacts/store/bucket.h"
#include "protocol/schema/farm.capnp.h"

namespace kiln::artifacts {

// Returns a way to open the bucket that the settings describe. Their `name` is its s3:// URL. All
// that it opens share their credentials.
BucketOpener S3BucketOpener(schema::RemoteCache::Reader settings);

// Returns the names in a page of S3's listing, without `prefix`. Throws a transient error if the
// page is malformed.
std::vector<std::string> NamesInListing(std::string_view page, std::string_view prefix);

}  // namespace kiln::artifacts
