#pragma once

#include <functional>
#include <string>
#include <string_view>

#include "protocol/schema/jobs.capnp.h"

namespace kiln::artifacts {

// Rearranges `source` as `packing` describes, and passes the result to `sink` in order, in pieces
// small enough to stay in the CPU's cache. A piece is valid only during that call.
void Pack(std::string_view source, int element_bytes, schema::Packing::Reader packing,
          const std::function<void(std::string_view)>& sink);

// Changes a packing of a matrix so that it gives the same bytes from the matrix's transpose.
// Returns false if no strides can do that, as when a last tile reads past the end of a row.
bool ReadFromTranspose(schema::Packing::Builder packing, int64_t rows, int64_t columns);

// Returns a text that two recipes have in common if they arrange a source in the same way, even if
// their packings split the axes differently.
std::string ArrangementOf(schema::Manifest::Recipe::Reader recipe);

}  // namespace kiln::artifacts
