#pragma once

#include <map>
#include <span>
#include <string>
#include <vector>

#include "client/rpc/farm.h"
#include "protocol/schema/chunks.h"

namespace kiln::client {

// Splits bytes into chunks, and keeps each distinct chunk once. It holds views, so the bytes must
// outlive it.
class Chunks {
 public:
  using Piece = protocol::Chunk;

  // `farm` is used only to check in while hashing, so that the work can be interrupted.
  explicit Chunks(const Farm& farm) : farm_(farm) {}

  // Splits `bytes`, and returns its chunks in order. No chunk spans two calls, so a fine-tuned
  // model shares the chunks of every tensor that it left unchanged.
  std::vector<Piece> Add(std::string_view bytes);
  // Does the same, but writes the digests into the list that `list` makes for their number.
  void Add(std::string_view bytes,
           const std::function<capnp::List<capnp::Data>::Builder(uint32_t)>& list);

  const std::map<Digest, std::string_view>& all() const { return all_; }

 private:
  const Farm& farm_;
  std::map<Digest, std::string_view> all_;
};

// Uploads and downloads chunks, with a bounded number of bytes in flight. They travel straight to
// and from the farm's bucket, if it has one that this machine can reach.
class ChunkTransfer {
 public:
  // The chunks belong to a kept build or, if `build` is empty, to the team's registry.
  explicit ChunkTransfer(Farm& farm, std::string build = "")
      : farm_(farm), build_(std::move(build)) {}

  // Sends the chunks that the farm lacks, and returns their total size.
  uint64_t Upload(const Chunks& chunks) const;

  // Calls `sink` with each chunk in order, after checking it against its digest. It can serve as a
  // ChunkSource.
  void Download(const std::vector<protocol::Chunk>& chunks, const protocol::ChunkSink& sink) const;
  // Does the same without the checks, for a caller that checks the digest of the whole.
  void DownloadUnchecked(const std::vector<protocol::Chunk>& chunks,
                         const protocol::ChunkSink& sink) const;

 private:
  std::vector<protocol::Chunk> UploadToBucket(std::span<const protocol::Chunk> batch,
                                              const Chunks& chunks) const;
  void Relay(std::span<const protocol::Chunk> missing, const Chunks& chunks) const;
  void DownloadRelayed(const std::vector<protocol::Chunk>& chunks,
                       const protocol::ChunkSink& sink) const;
  void DownloadWith(const protocol::ChunkSource& relay, const std::vector<protocol::Chunk>& chunks,
                    const protocol::ChunkSink& sink) const;

  template <typename Fill>
  Farm::Fill Call(const Fill& fill) const {
    return build_.empty() ? ToRegistry(fill) : About(build_, fill);
  }

  Farm& farm_;
  std::string build_;
};

}  // namespace kiln::client
