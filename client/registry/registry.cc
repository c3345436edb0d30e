#include "client/registry/registry.h"

#include <algorithm>
#include <deque>
#include <future>
#include <ranges>
#include <set>

#include "base/atomic_file.h"
#include "base/mapped_file.h"
#include "client/registry/tags.h"
#include "client/rpc/chunk_transfer.h"
#include "compiler/loop/target.h"
#include "protocol/schema/keys.h"
#include "runtime/bundle.h"

namespace kiln::client {
namespace {

using artifacts::RemoteCache;
using compiler::Target;
using runtime::Bundle;
using runtime::BundleFile;

namespace fs = std::filesystem;
using Record = Parsed<schema::Published>;

constexpr std::chrono::seconds kRemoteTimeout(60);
constexpr size_t kWriteBackBytes = size_t{32} << 20;

std::string TargetOf(const Bundle& bundle) {
  return AsString(bundle.description().getTarget().getName());
}

// Cuts the bundle at each section and each weight, so that a change in one leaves the chunks of the
// others as they were.
std::vector<Chunks::Piece> Cut(const Bundle& bundle, Chunks& chunks) {
  const std::string_view file = bundle.file();
  const size_t weights = bundle.layout().program.size();
  std::set<size_t> ends = {weights - bundle.code().size(), weights,
                           weights + bundle.weights().size(), file.size()};
  for (const uint64_t offset : bundle.description().getWeightOffsets())
    ends.insert(weights + offset);
  std::vector<Chunks::Piece> pieces;
  for (size_t start = 0; const size_t end : ends) {
    std::ranges::copy(chunks.Add(file.substr(start, end - start)), std::back_inserter(pieces));
    start = end;
  }
  return pieces;
}

Transfer PublishOne(const Bundle& bundle, BundleFile::Version version, Farm& farm,
                    RemoteCache* remote) {
  std::future<Digest> whole = std::async(std::launch::async, DigestOf, bundle.file());
  Chunks chunks(farm);
  const std::vector<Chunks::Piece> pieces = Cut(bundle, chunks);
  const uint64_t moved = ChunkTransfer(farm).Upload(chunks);
  Transfer transfer{whole.get(), TargetOf(bundle), bundle.file().size(), moved};
  Draft<schema::Published> record;
  record->setDigest(AsData(transfer.digest.view()));
  record->setTarget(transfer.target);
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
  for (const auto& [digest, chunk] : chunks.all()) {
    farm.CheckIn();
    if (!remote->HasBlob(digest)) remote->PutBlob(chunk);
  }
  bundle.storage().Confirm(version);
  remote->Put({protocol::PublishedKey("", transfer.digest), record.Bytes(), schema::Sharing::NONE});
  return transfer;
}

// Rates how well the target `name` suits the one that is wanted. Higher is better, and 0 means not
// at all.
int64_t FitOf(const std::string& name, const std::string& wanted) {
  if (!wanted.empty() && wanted != "host") return name == wanted ? 1 : 0;
  const Target& host = compiler::TargetNamed("host");
  const std::span<const Target> all = compiler::AllTargets();
  const auto target = std::ranges::find(all, name, &Target::name);
  const bool runs = target != all.end() && target->architecture == host.architecture &&
                    target <= std::ranges::find(all, host.name, &Target::name);
  return runs ? target - all.begin() + 1 : 0;
}

Digest Resolve(const std::string& name, const std::string& wanted, Farm& farm) {
  if (const std::optional<Digest> digest = Digest::FromText(name)) return *digest;
  std::map<std::string, Digest> bundles;
  for (const TaggedBundle& bundle : BundlesOfTag(name, farm))
    bundles[bundle.target] = bundle.digest;
  const auto targets = std::views::keys(bundles);
  const auto fit = [&](const std::string& target) { return FitOf(target, wanted); };
  const auto best = std::ranges::max_element(targets, {}, fit);
  Require(best != targets.end() && fit(*best) > 0, "the tag '", name, "' has no bundle for ",
          wanted.empty() ? "this CPU" : wanted, "; give --target with one of ", Join(targets));
  return bundles.at(*best);
}

struct Origin {
  Record record;
  protocol::ChunkSource source;
};

Origin OriginOf(const Digest& digest, Farm& farm, RemoteCache* remote) try {
  const Farm::Answer answer =
      farm.Ask(ToRegistry([&](auto request) { request.setDescribe(AsData(digest.view())); }));
  return {Record(CanonicalBytes(answer->getPublished())),
          std::bind_front(&ChunkTransfer::DownloadUnchecked, ChunkTransfer(farm))};
} catch (const Error& error) {
  if (remote == nullptr || error.kind() != ErrorKind::kInvalidInput) throw;
  const std::optional<artifacts::SharedEntry> entry =
      remote->Get(protocol::PublishedKey("", digest));
  if (!entry) throw InvalidInput(error.what(), ", nor has the remote cache");
  return {Record(entry->bytes),
          [remote](const std::vector<protocol::Chunk>& chunks, const protocol::ChunkSink& sink) {
            for (const auto& [each, size] : chunks) {
              const std::optional<std::string> chunk = remote->GetBlob(each, protocol::kChunkBytes);
              if (!chunk) throw InvalidInput("the remote cache has lost a chunk; publish it again");
              sink(*chunk);
            }
          }};
}

void Verify(const fs::path& path, const std::string& name, const std::string& target,
            const protocol::TrustedKeys& trusted) try {
  const MappedFile file(path);
  const protocol::BundleLayout layout(file.bytes());
  if (!trusted.keys.empty())
    trusted.Verify(protocol::kBundlePurpose, layout.content, layout.signature_block);
  Require(TargetOf(Bundle(path)) == target, "it was published for another target than its own");
} catch (const Error& error) {
  throw error.In(name);
}

// The chunks of the bundles that are here already.
class LocalChunks {
 public:
  LocalChunks(const FetchOptions& options, const Farm& farm) : chunks_(farm) {
    for (const fs::path& path : options.reuse) Cut(bundles_.emplace_back(path, false), chunks_);
    try {
      if (fs::is_regular_file(options.output))
        Cut(bundles_.emplace_back(options.output, false), chunks_);
    } catch (const Error& error) {
      if (!error.is_refusal()) throw;
      return;  // The file at the output path need not be a bundle.
    }
  }

  // Gives the sink all the chunks in order, and returns the size of those that `source` gave.
  uint64_t Merge(schema::Published::Reader record, const protocol::ChunkSource& source,
                 const protocol::ChunkSink& sink) const {
    std::deque<Digest> all;
    std::vector<protocol::Chunk> missing;
    for (const auto chunk : record.getChunks()) {
      all.push_back(Digest::FromBytes(AsView(chunk.getDigest())));
      if (!chunks_.all().contains(all.back())) missing.emplace_back(all.back(), chunk.getSize());
    }
    const auto give_local = [&] {
      for (; !all.empty() && chunks_.all().contains(all.front()); all.pop_front())
        sink(chunks_.all().at(all.front()));
    };
    uint64_t moved = 0;
    give_local();
    source(missing, [&](std::string_view chunk) {
      sink(chunk);
      moved += chunk.size();
      all.pop_front();
      give_local();
    });
    return moved;
  }

  void RequireUnchanged() const {
    for (const Bundle& bundle : bundles_) bundle.storage().RequireUnchanged();
  }

 private:
  std::deque<Bundle> bundles_;
  Chunks chunks_;
};

}  // namespace

std::vector<Transfer> Publish(const std::vector<fs::path>& paths, const std::string& tag,
                              Farm& farm, RemoteCache* remote) {
  std::deque<Bundle> bundles;
  std::map<std::string, fs::path> by_target;
  for (const fs::path& path : paths) {
    const auto [other, is_new] = by_target.emplace(TargetOf(bundles.emplace_back(path)), path);
    Require(is_new, other->second.string(), " and ", path.string(), " are both for ", other->first,
            ", and a tag has one bundle for each target");
  }
  std::vector<Transfer> transfers;
  std::vector<Digest> digests;
  for (const Bundle& bundle : bundles) {
    transfers.push_back(bundle.storage().Read(
        [&](BundleFile::Version version) { return PublishOne(bundle, version, farm, remote); }));
    digests.push_back(transfers.back().digest);
  }
  PointTag(tag, digests, farm);
  return transfers;
}

Transfer Fetch(const std::string& name, const FetchOptions& options, Farm& farm,
               RemoteCache* remote) {
  const Digest digest = Resolve(name, options.target, farm);
  const Origin origin = OriginOf(digest, farm, remote);
  Transfer transfer{digest, AsString(origin.record->getTarget())};
  Require(options.target.empty() || FitOf(transfer.target, options.target) > 0, name, " is for ",
          transfer.target, ", and not for ", options.target);
  AtomicFile file(options.output);
  Hasher hasher;
  const LocalChunks local(options, farm);
  std::string chunk;  // A copy, so that what is hashed is what is written if a local file changes.
  transfer.moved = local.Merge(*origin.record, origin.source, [&](std::string_view bytes) {
    farm.CheckIn();
    chunk = bytes;
    hasher.Add(chunk);
    file.Append(chunk);
    if (transfer.bytes % kWriteBackBytes + chunk.size() >= kWriteBackBytes) file.StartSync();
    transfer.bytes += chunk.size();
  });
  if (hasher.Finish() != digest) {
    local.RequireUnchanged();
    throw InvalidInput(name, " does not match its digest; publish it again");
  }
  file.CommitChecked(
      [&](const fs::path& path) { Verify(path, name, transfer.target, options.trusted); });
  return transfer;
}

std::unique_ptr<RemoteCache> OpenRemoteCache(const std::string& settings) {
  if (settings.empty()) return nullptr;
  return std::make_unique<RemoteCache>(*Parsed<schema::RemoteCache>(settings), kRemoteTimeout);
}

std::string SignBundle(const fs::path& bundle, const protocol::SigningKey& signer,
                       const fs::path& output) {
  const Bundle opened(bundle);
  const std::string_view content = opened.layout().content;
  // What has gone into a pipe cannot be written again.
  if (fs::exists(output) && !fs::is_regular_file(output)) opened.storage().CopyWeights();
  return opened.storage().Read([&](BundleFile::Version version) {
    const std::string signature_block = signer.Sign(protocol::kBundlePurpose, content);
    AtomicFile file(output);
    file.Append(content);
    opened.storage().Confirm(version);
    file.Append(signature_block);
    file.Commit();
    return protocol::SignerOf(signature_block);
  });
}

}  // namespace kiln::client
