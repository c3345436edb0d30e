#pragma once

#include <functional>
#include <string_view>

#include "protocol/jobs.capnp.h"

namespace kiln {

// Hands `sink` the packed form of `source`, in order, in pieces small enough to stay in the cache.
void Pack(std::string_view source, int element_bytes, schema::Packing::Reader packing,
          const std::function<void(std::string_view)>& sink);

}  // namespace kiln
