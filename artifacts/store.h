#pragma once

#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "artifacts/digest.h"

namespace kiln {

inline constexpr int kStoreVersion = 1;

struct Artifact {
  std::string bytes;
  std::string owner;
  std::vector<Digest> references;  // The keys of the artifacts that it was made from.
};

// Maps keys to digests, and digests to bytes. docs/formats.md has the layout. Only one process may
// have a store open. Every failure is a transient error that names the folder.
class Store {
 public:
  // Creates the store if there is none.
  explicit Store(const std::filesystem::path& folder);
  ~Store();

  // Nothing if the key is unknown, or if its bytes no longer match their digest.
  std::optional<Artifact> Get(const Digest& key);
  void Put(const Digest& key, const Artifact& artifact);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace kiln
