#pragma once

#include <cstdint>
#include <deque>
#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/message.h"
#include "protocol/bundle/bundle.capnp.h"
#include "runtime/bundle_file.h"

namespace kiln::runtime {

// The bytes of a whole bundle. Signatures and the registry know a bundle only in this form.
struct WholeBundle {
  // The header with the description, the code, each weight, and the rest. They are valid while the
  // bundle is open and this object lives.
  std::vector<std::string_view> parts;
  std::deque<std::string> made;  // What no file holds.
};

// The weights of a bundle, each of which is either in the bundle's file or in a shared one.
class WeightSection {
 public:
  struct Weight {
    std::string_view bytes;                // With its padding.
    const SharedWeight* shared = nullptr;  // Null if the bundle's own file holds it.
  };

  WeightSection() = default;
  // Finds the weights that the file holds. Throws an invalid-input error unless they and the shared
  // ones are exactly those that `root` describes.
  WeightSection(const BundleFile& file, schema::Bundle::Reader root);

  // Returns the list of shared weights, which is empty for a whole bundle.
  schema::SharedWeights::Reader sharing() const;
  // Returns their folder, as OpenOptions::shared_weights describes. `bundle` is the bundle's path,
  // or empty if it has none.
  std::filesystem::path FolderFor(const std::filesystem::path& bundle,
                                  const std::filesystem::path& given) const;
  // Opens the shared weights that these targets use, and includes them in `file`.
  void OpenShared(BundleFile& file, const std::filesystem::path& folder,
                  const std::vector<schema::Bundle::Reader>& variants, bool check);

  // Returns the weight that starts at this offset of the whole bundle's weight section.
  const Weight& At(uint64_t offset) const { return weights_.at(offset); }
  // Returns the whole bundle, ending in `signature_block`. All the shared weights must be open, and
  // it reads them.
  WholeBundle Whole(const protocol::BundleLayout& layout, std::string_view signature_block) const;

 private:
  std::optional<Parsed<schema::SharedWeights>> sharing_;
  std::map<uint64_t, Weight> weights_;  // By offset. The last is an empty one at the end.
};

}  // namespace kiln::runtime
