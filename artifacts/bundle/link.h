#pragma once

#include <string>

#include "protocol/schema/jobs.capnp.h"

namespace kiln::artifacts {

// Merges a plan and its kernels into a manifest. Uses of one weight that want the same packing
// share one recipe.
void Link(schema::LinkJob::Reader job, const std::string& compiler,
          schema::Manifest::Builder manifest);

}  // namespace kiln::artifacts
