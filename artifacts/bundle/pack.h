#pragma once

#include <functional>
#include <string_view>

#include "protocol/schema/jobs.capnp.h"

namespace kiln::artifacts {

// Rearranges `source` as `packing` describes, and passes the result to `sink` in order, in pieces
// small enough to stay in the CPU's cache. A piece is valid only during that call.
void Pack(std::string_view source, int element_bytes, schema::Packing::Reader packing,
          const std::function<void(std::string_view)>& sink);

}  // namespace kiln::artifacts
