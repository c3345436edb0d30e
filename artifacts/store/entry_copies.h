#pragma once

#include <optional>
#include <vector>

#include "artifacts/store/blob_store.h"
#include "artifacts/store/entry.h"

namespace kiln::artifacts {

// Second copies of the entries that tags and builds name, as one small file each. With them and the
// blobs, every upload that matters can be entered again into a database that has been lost.
struct EntryCopies {
  // The copy reaches the disk with the next sync of the blobs.
  void Write(const Digest& key, const Entry& entry) const;
  // Returns nothing if the copy is missing or damaged.
  std::optional<Entry> Read(const Digest& key) const;
  void Remove(const Digest& key) const;
  std::vector<Digest> Keys() const;

  const Disk& disk;
  BlobStore& blobs;
};

}  // namespace kiln::artifacts
