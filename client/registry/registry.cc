#include "client/registry/registry.h"

#include <deque>
#include <future>

#include "artifacts/bundle/sharing_bundle.h"
#include "base/atomic_file.h"
#include "client/registry/published.h"
#include "client/registry/tags.h"
#include "protocol/bundle/sections.h"
#include "protocol/schema/keys.h"

namespace kiln::client {
namespace {

using artifacts::RemoteCache;
using runtime::Bundle;
using runtime::BundleFile;

namespace fs = std::filesystem;

constexpr std::chrono::seconds kRemoteTimeout(60);

Transfer PublishOne(const Bundle& bundle, BundleFile::Version version, Farm& farm,
                    RemoteCache* remote) {
  const runtime::WholeBundle whole = PublishedFormOf(bundle);
  std::future<Digest> digest = std::async(std::launch::async, DigestOfWhole, std::cref(whole));
  Chunks chunks(farm);
  const std::vector<Chunks::Piece> pieces = Cut(whole, chunks);
  const uint64_t moved = ChunkTransfer(farm).Upload(chunks);
  Transfer transfer{digest.get(), PublishedTargetOf(bundle), 0, moved};
  for (const Chunks::Piece& piece : pieces) transfer.bytes += piece.size;
  Draft<schema::Published> record;
  record->setDigest(AsData(transfer.digest.view()));
  record->setTarget(transfer.target);
  if (const auto names = protocol::TargetNamesOf(bundle.root()); names.size() > 1)
    Fill(record->initTargets(names.size()), names);
  record->setSourceDigest(AsData(bundle.layout().trailer.source()));
  record->setSize(transfer.bytes);
  auto list = record->initChunks(pieces.size());
  for (uint32_t i = 0; i < list.size(); ++i) {
    list[i].setDigest(AsData(pieces[i].digest.view()));
    list[i].setSize(pieces[i].size);
  }
  bundle.storage().Confirm(version);
  farm.Ask(ToRegistry([&](auto request) { request.setAdd(*record); }));
  if (remote == nullptr) return transfer;
  for (const auto& [name, chunk] : chunks.all()) {
    farm.CheckIn();
    if (!remote->HasBlob(name)) remote->PutBlob(chunk);
  }
  bundle.storage().Confirm(version);
  remote->Put({protocol::PublishedKey("", transfer.digest), record.Bytes(), schema::Sharing::NONE});
  return transfer;
}

}  // namespace

std::vector<Transfer> Publish(const std::vector<fs::path>& paths, const fs::path& shared_weights,
                              const std::string& tag, Farm& farm, RemoteCache* remote) {
  std::deque<Bundle> bundles;
  std::map<std::string, fs::path> by_target;
  for (const fs::path& path : paths) {
    const auto [other, is_new] = by_target.emplace(
        PublishedTargetOf(bundles.emplace_back(
            path, runtime::OpenOptions{.shared_weights = shared_weights, .all_weights = true})),
        path);
    Require(is_new, other->second.string(), " and ", path.string(), " are both for ", other->first,
            ", and a tag has one bundle for each target");
  }
  std::vector<Transfer> transfers;
  farm.RepeatIfInterrupted([&] {
    transfers.clear();
    std::vector<Digest> digests;
    for (const Bundle& bundle : bundles) {
      transfers.push_back(bundle.storage().Read(
          [&](BundleFile::Version version) { return PublishOne(bundle, version, farm, remote); }));
      digests.push_back(transfers.back().digest);
    }
    PointTag(tag, digests, farm);
  });
  return transfers;
}

std::unique_ptr<RemoteCache> OpenRemoteCache(const std::string& settings) {
  if (settings.empty()) return nullptr;
  return std::make_unique<RemoteCache>(*Parsed<schema::RemoteCache>(settings), kRemoteTimeout);
}

std::string SignBundle(const fs::path& bundle, const fs::path& shared_weights,
                       const protocol::SigningKey& signer, const fs::path& output) {
  const Bundle opened(bundle, {.shared_weights = shared_weights, .all_weights = true});
  // A copy in another folder needs another path to its weights.
  const std::string moved =
      opened.layout().sharing.empty() || output == bundle
          ? ""
          : artifacts::Relinked(opened.file(), artifacts::WeightFolder(opened.weights().FolderFor(
                                                                           bundle, shared_weights))
                                                   .LinkFrom(output));
  const std::string_view content = moved.empty() ? opened.layout().content : moved;
  // What has gone into a pipe cannot be written again.
  if (fs::exists(output) && !fs::is_regular_file(output)) opened.storage().CopyWeights();
  return opened.storage().Read([&](BundleFile::Version version) {
    const std::string signature_block =
        signer.Sign(protocol::kBundlePurpose, opened.weights().Whole(opened.layout(), "").parts);
    AtomicFile file(output);
    file.Append(content);
    opened.storage().Confirm(version);
    file.Append(signature_block);
    file.Commit();
    return protocol::SignerOf(signature_block);
  });
}

}  // namespace kiln::client
