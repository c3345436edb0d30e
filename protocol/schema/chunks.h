#pragma once

// Weights and bundles travel as chunks, each of which is named by its digest.

#include <functional>
#include <span>
#include <string_view>
#include <vector>

#include "base/digest.h"
#include "base/error.h"

namespace kiln::protocol {

struct Chunk {
  Digest digest;
  size_t size;  // To whoever asks for the chunk, only an upper bound may be known.
};

using ChunkSink = std::function<void(std::string_view)>;
// Passes the chunks to the sink, in order. It throws if a chunk is damaged.
using ChunkSource = std::function<void(const std::vector<Chunk>&, const ChunkSink&)>;

// Returns the DigestOfWeight of what the chunks make up.
inline Digest DigestOfChunks(std::span<const Chunk> chunks) {
  Hasher hasher;
  for (const Chunk& chunk : chunks) hasher.Add(chunk.digest.view());
  return hasher.Finish();
}

// Returns `chunk`. Throws an invalid-input error unless it has that digest.
inline std::string_view Intact(std::string_view chunk, const Digest& digest) {
  Require(DigestOf(chunk) == digest, "a chunk came damaged");
  return chunk;
}

}  // namespace kiln::protocol
