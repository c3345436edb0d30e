#pragma once

// Writes to a folder of shared weights. docs/formats.md describes its files.

#include <kj/io.h>

#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "base/digest.h"
#include "protocol/schema/chunks.h"

namespace kiln::artifacts {

// A packed weight, with its padding.
struct StoredWeight {
  Digest digest;  // Its DigestOfWeight.
  uint64_t checksum = 0;
  uint64_t bytes = 0;
};

// Any number of processes may add to a folder at once. Errors name the folder or the file.
class WeightFolder {
 public:
  enum class Use : uint8_t { kAdding, kRemoving };

  // For adding, it creates the folder, and waits for a removal that is under way. For removing, it
  // throws a transient error if another process is using it.
  explicit WeightFolder(const std::filesystem::path& path, Use use = Use::kAdding);

  const std::filesystem::path& path() const { return path_; }
  std::filesystem::path PathOf(const Digest& digest) const;

  // Stores the bytes that `write` passes to its argument, unless an intact copy is there. With
  // `durable`, they are then on the disk.
  StoredWeight Add(const std::function<void(const protocol::ChunkSink&)>& write,
                   bool durable = false);
  // Returns the weight with this digest if an intact copy is there.
  std::optional<StoredWeight> Find(const Digest& digest) const;

  // A key stands for a source and its arrangement. Recall returns the weight that has been
  // remembered for it, if that is still there and intact.
  std::optional<StoredWeight> Recall(const Digest& key);
  void Remember(const std::vector<std::pair<Digest, StoredWeight>>& weights);

  // Returns this folder's path from that of a bundle, and notes that bundles are written there.
  std::string LinkFrom(const std::filesystem::path& bundle);
  // Returns every folder that has been noted so.
  std::vector<std::filesystem::path> BundleFolders() const;

  // Returns the weights in the folder, with the sizes of their files.
  std::map<Digest, uint64_t> List() const;
  void Remove(const std::map<Digest, uint64_t>& weights);

 private:
  bool Has(const StoredWeight& weight);

  std::filesystem::path path_;
  kj::AutoCloseFd lock_;
  std::map<Digest, StoredWeight> by_key_;
  std::set<Digest> intact_;  // What this process has written or checked.
  std::set<std::string> bundle_folders_;
};

}  // namespace kiln::artifacts
