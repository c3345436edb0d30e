#include "client/registry/fetch.h"

#include <algorithm>
#include <cstring>
#include <deque>
#include <ranges>

#include "artifacts/bundle/sharing_bundle.h"
#include "base/atomic_file.h"
#include "base/mapped_file.h"
#include "client/registry/published.h"
#include "client/registry/tags.h"
#include "compiler/loop/target.h"
#include "protocol/bundle/sections.h"
#include "protocol/schema/keys.h"

namespace kiln::client {
namespace {

using artifacts::RemoteCache;
using compiler::Target;
using protocol::Chunk;
using runtime::Bundle;

namespace fs = std::filesystem;
using Record = Parsed<schema::Published>;

constexpr size_t kWriteBackBytes = size_t{32} << 20;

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

// A universal bundle suits as well as its best target. It loses a tie, because it is larger.
int64_t FitOf(const std::string& name, const std::vector<std::string>& targets,
              const std::string& wanted) {
  int64_t best = 2 * FitOf(name, wanted);
  for (const std::string& target : targets) best = std::max(best, 2 * FitOf(target, wanted) - 1);
  return best;
}

Digest Resolve(const std::string& name, const std::string& wanted, Farm& farm) {
  if (const std::optional<Digest> digest = Digest::FromText(name)) return *digest;
  const std::vector<TaggedBundle> bundles = BundlesOfTag(name, farm);
  const auto fit = [&](const TaggedBundle& bundle) {
    return FitOf(bundle.target, bundle.targets, wanted);
  };
  const auto best = std::ranges::max_element(bundles, {}, fit);
  if (best != bundles.end() && fit(*best) > 0) return best->digest;
  std::vector<std::string> targets;
  targets.reserve(bundles.size());
  for (const TaggedBundle& bundle : bundles)
    targets.push_back(bundle.targets.empty() ? bundle.target : Join(bundle.targets));
  throw InvalidInput("the tag '", name, "' has no bundle for ",
                     wanted.empty() ? "this CPU" : wanted, "; give --target with one of ",
                     Join(targets));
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

// Gets chunks from the bundles that are here already, or else from their origin.
class ChunkSupply {
 public:
  ChunkSupply(const FetchOptions& options, protocol::ChunkSource source, const Farm& farm)
      : source_(std::move(source)), chunks_(farm) {
    for (const fs::path& path : options.reuse) Add(path);
    // The file at the output path need not be a bundle. If it shares its weights, the folder has
    // them.
    RefusalOf([&] {
      if (fs::is_regular_file(options.output) &&
          (options.shared_weights.empty() ||
           artifacts::SharedWeightsOf(MappedFile(options.output).bytes()).empty()))
        Add(options.output);
    });
  }

  // Gives the sink the chunks in order. Those from the origin have not been checked.
  void Get(std::span<const Chunk> all, const protocol::ChunkSink& sink) {
    const auto is_local = [&](const Chunk& chunk) { return chunks_.all().contains(chunk.digest); };
    std::vector<Chunk> missing;
    std::ranges::remove_copy_if(all, std::back_inserter(missing), is_local);
    const auto give_local = [&] {
      for (; !all.empty() && is_local(all[0]); all = all.subspan(1))
        sink(chunks_.all().at(all[0].digest));
    };
    give_local();
    source_(missing, [&](std::string_view chunk) {
      sink(chunk);
      moved_ += chunk.size();
      all = all.subspan(1);
      give_local();
    });
  }

  // Returns the size of the chunks that have come from the origin.
  uint64_t moved() const { return moved_; }

  // Returns the error for chunks that do not make up the bundle.
  Error Mismatch(const std::string& name) const {
    for (const Bundle& bundle : bundles_) bundle.storage().RequireUnchanged();
    return InvalidInput(name, " does not match its digest; publish it again");
  }

 private:
  void Add(const fs::path& path) {
    const Bundle& bundle = bundles_.emplace_back(
        path, runtime::OpenOptions{.check_weights = false, .all_weights = true});
    Cut(wholes_.emplace_back(PublishedFormOf(bundle)), chunks_);
  }

  protocol::ChunkSource source_;
  std::deque<Bundle> bundles_;
  std::deque<runtime::WholeBundle> wholes_;
  Chunks chunks_;
  uint64_t moved_ = 0;
};

// Returns the digest of what it has written.
Digest DownloadWhole(std::span<const Chunk> chunks, ChunkSupply& supply, const Farm& farm,
                     AtomicFile& file) {
  Hasher hasher;
  uint64_t size = 0;
  std::string chunk;  // A copy, so that what is hashed is what is written if a local file changes.
  supply.Get(chunks, [&](std::string_view bytes) {
    farm.CheckIn();
    chunk = bytes;
    hasher.Add(chunk);
    file.Append(chunk);
    if (size % kWriteBackBytes + chunk.size() >= kWriteBackBytes) file.StartSync();
    size += chunk.size();
  });
  return hasher.Finish();
}

// Turns the chunks of a whole bundle into one that shares its weights.
class SharingDownload {
 public:
  SharingDownload(const std::string& name, std::span<const Chunk> chunks, ChunkSupply& supply,
                  const Farm& farm)
      : name_(name), rest_(chunks), supply_(supply), farm_(farm) {}

  // Returns the bytes of the bundle, which will be at `path`.
  std::string Run(artifacts::WeightFolder& folder, const fs::path& path) {
    protocol::BundleHeader header;
    std::string program = Bytes(Take(rest_.empty() ? 1 : rest_[0].size));
    if (program.size() < sizeof(header)) throw supply_.Mismatch(name_);
    std::memcpy(&header, program.data(), sizeof(header));
    protocol::RequireKnownVersion(header);
    program +=
        Bytes(Take(sizeof(header) + header.description_bytes + header.code_bytes - program.size()));
    const Parsed<schema::Bundle> root(program.substr(sizeof(header), header.description_bytes));
    artifacts::SharingBundle bundle(program);
    for (const auto& [offset, bytes] : protocol::WeightRangesOf(*root, header.weight_bytes)) {
      farm_.CheckIn();
      const std::span<const Chunk> chunks = Take(bytes);
      if (!artifacts::IsWorthSharing(bytes)) {
        bundle.AddOwn(Bytes(chunks));
        continue;
      }
      const std::optional<artifacts::StoredWeight> known =
          folder.Find(protocol::DigestOfChunks(chunks));
      bundle.AddShared(
          known ? *known : folder.Add([&](const auto& sink) { supply_.Get(chunks, sink); }, true));
    }
    const std::string tail = Bytes(rest_);
    protocol::BundleTrailer trailer;
    if (tail.size() < sizeof(trailer)) throw supply_.Mismatch(name_);
    std::memcpy(&trailer, tail.data(), sizeof(trailer));
    return bundle.Finish(folder.LinkFrom(path), trailer.source()) + tail.substr(sizeof(trailer));
  }

 private:
  // Returns the next chunks, which must have just this size.
  std::span<const Chunk> Take(uint64_t bytes) {
    size_t count = 0;
    for (; bytes > 0; bytes -= rest_[count++].size) {
      if (count == rest_.size() || rest_[count].size > bytes) throw supply_.Mismatch(name_);
    }
    return std::exchange(rest_, rest_.subspan(count)).first(count);
  }

  std::string Bytes(std::span<const Chunk> chunks) {
    std::string bytes;
    supply_.Get(chunks, [&](std::string_view chunk) { bytes += chunk; });
    return bytes;
  }

  const std::string& name_;
  std::span<const Chunk> rest_;
  ChunkSupply& supply_;
  const Farm& farm_;
};

}  // namespace

Transfer Fetch(const std::string& name, const FetchOptions& options, Farm& farm,
               RemoteCache* remote) {
  const Digest digest = Resolve(name, options.target, farm);
  const Origin origin = OriginOf(digest, farm, remote);
  Transfer transfer{digest, AsString(origin.record->getTarget())};
  Require(options.target.empty() ||
              FitOf(transfer.target, TargetsOf(*origin.record), options.target) > 0,
          name, " is for ", transfer.target, ", and not for ", options.target);
  std::vector<Chunk> chunks;
  for (const auto chunk : origin.record->getChunks())
    transfer.bytes +=
        chunks.emplace_back(Digest::FromBytes(AsView(chunk.getDigest())), chunk.getSize()).size;
  AtomicFile file(options.output);
  ChunkSupply supply(options, origin.source, farm);
  std::optional<artifacts::WeightFolder> folder;
  if (!options.shared_weights.empty()) {
    file.Append(SharingDownload(name, chunks, supply, farm)
                    .Run(folder.emplace(options.shared_weights), options.output));
  } else if (DownloadWhole(chunks, supply, farm, file) != digest) {
    throw supply.Mismatch(name);
  }
  transfer.moved = supply.moved();
  file.CommitChecked([&](const fs::path& path) {
    const Bundle bundle(path, {.trusted = options.trusted,
                               .shared_weights = options.shared_weights,
                               .all_weights = true,
                               .name = name});
    if (folder && DigestOfWhole(PublishedFormOf(bundle)) != digest) throw supply.Mismatch(name);
    Require(PublishedTargetOf(bundle) == transfer.target, name,
            ": it was published for another target than its own");
  });
  return transfer;
}

}  // namespace kiln::client
