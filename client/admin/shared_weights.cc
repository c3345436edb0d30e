#include "client/admin/shared_weights.h"

#include <algorithm>
#include <fstream>
#include <set>

#include "artifacts/bundle/sharing_bundle.h"
#include "base/atomic_file.h"
#include "protocol/bundle/sections.h"
#include "runtime/bundle.h"

namespace kiln::client {
namespace {

namespace fs = std::filesystem;

// A bundle may have been renamed, so its header decides. That also rules out a store's chunks,
// which are of whole bundles. A file with a bundle's name and another header may be a damaged one.
bool MayShareWeights(const fs::directory_entry& entry) {
  std::error_code ignored;
  const fs::path& path = entry.path();
  if (!entry.is_regular_file(ignored) || path.extension() == protocol::kWeightFileExtension)
    return false;
  protocol::BundleHeader header{.magic = {}};
  std::ifstream(path, std::ios::binary).read(reinterpret_cast<char*>(&header), sizeof(header));
  if (header.magic == protocol::kBundleMagic)
    return header.sharing_bytes > 0 || header.version > protocol::kBundleVersion;
  return path.extension() == ".kiln" && !path.filename().string().starts_with("._");
}

template <typename Entries>
void AddBundlesAmong(const Entries& entries, std::set<fs::path>& bundles) {
  for (const fs::directory_entry& entry : entries) {
    if (MayShareWeights(entry)) bundles.insert(fs::canonical(entry));
  }
}

std::set<fs::path> BundlesAround(const artifacts::WeightFolder& folder,
                                 std::vector<fs::path> places) try {
  std::set<fs::path> bundles;
  for (const fs::path& noted : folder.BundleFolders()) {
    if (fs::exists(noted)) AddBundlesAmong(fs::directory_iterator(noted), bundles);
  }
  if (places.empty()) places = {folder.path().parent_path()};
  for (const fs::path& place : places) {
    if (fs::is_directory(place)) {
      AddBundlesAmong(fs::recursive_directory_iterator(place), bundles);
    } else {
      bundles.insert(fs::canonical(place));
    }
  }
  return bundles;
} catch (const fs::filesystem_error& error) {
  throw InvalidInput("cannot read ", error.path1().string(), ": ", error.code().message());
}

}  // namespace

WeightCollection CollectWeights(const fs::path& folder, std::vector<fs::path> places,
                                bool dry_run) {
  artifacts::WeightFolder opened(folder, artifacts::WeightFolder::Use::kRemoving);
  const std::map<Digest, uint64_t> all = opened.List();
  std::map<Digest, uint64_t> unused = all;
  WeightCollection collection;
  for (const fs::path& bundle : BundlesAround(opened, std::move(places))) try {
      const std::vector<Digest> used = artifacts::SharedWeightsOf(MappedFile(bundle).bytes());
      collection.bundles +=
          std::ranges::any_of(used, [&](const auto& each) { return all.contains(each); }) ? 1 : 0;
      for (const Digest& digest : used) unused.erase(digest);
    } catch (const Error& error) {
      throw error.In("nothing was removed, because of " + bundle.string());
    }
  collection.removed = std::ssize(unused);
  collection.kept = std::ssize(all) - collection.removed;
  for (const auto& [digest, bytes] : unused) collection.removed_bytes += bytes;
  if (!dry_run) opened.Remove(unused);
  return collection;
}

void EmbedWeights(const fs::path& bundle, const fs::path& shared_weights, const fs::path& output) {
  const runtime::Bundle opened(bundle, {.shared_weights = shared_weights, .all_weights = true});
  opened.storage().Read([&](runtime::BundleFile::Version version) {
    const runtime::WholeBundle whole =
        opened.weights().Whole(opened.layout(), opened.layout().signature_block);
    AtomicFile file(output);
    for (const std::string_view part : whole.parts) file.Append(part);
    file.CommitChecked([&](const fs::path&) { opened.storage().Confirm(version); });
  });
}

}  // namespace kiln::client
