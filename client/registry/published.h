#pragma once

// What publishing and fetching have in common.

#include <string>
#include <vector>

#include "base/digest.h"
#include "client/rpc/chunk_transfer.h"
#include "runtime/bundle.h"

namespace kiln::client {

// Returns what the registry has as a bundle's target, which is "universal" if there are several.
inline std::string PublishedTargetOf(const runtime::Bundle& bundle) {
  return bundle.root().hasOthers() ? "universal" : AsString(bundle.root().getTarget().getName());
}

// The registry has every bundle in its whole form. `bundle` must have all its weights open.
inline runtime::WholeBundle PublishedFormOf(const runtime::Bundle& bundle) {
  return bundle.weights().Whole(bundle.layout(), bundle.layout().signature_block);
}

inline Digest DigestOfWhole(const runtime::WholeBundle& whole) {
  Hasher hasher;
  for (const std::string_view part : whole.parts) hasher.Add(part);
  return hasher.Finish();
}

// No chunk spans two parts, so a change in one weight leaves the chunks of the others as they were.
inline std::vector<Chunks::Piece> Cut(const runtime::WholeBundle& whole, Chunks& chunks) {
  std::vector<Chunks::Piece> pieces;
  for (const std::string_view part : whole.parts) {
    for (const Chunks::Piece& piece : chunks.Add(part)) pieces.push_back(piece);
  }
  return pieces;
}

}  // namespace kiln::client
