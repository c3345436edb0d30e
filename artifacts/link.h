#pragma once

#include <string>

#include "protocol/jobs.capnp.h"

namespace kiln {

// Merges a plan and its kernels into a manifest. Uses of one weight that want the same packing
// share one recipe.
void Link(schema::LinkJob::Reader job, const std::string& compiler,
          schema::Manifest::Builder manifest);

}  // namespace kiln
