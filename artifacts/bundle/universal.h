#pragma once

#include <span>
#include <string>

#include "protocol/schema/jobs.capnp.h"

namespace kiln::artifacts {

// Returns the serialised manifest of a universal bundle, from those of one model for several CPUs.
// They must be in the order that Bundle.others describes. Targets that arrange a weight in the same
// way share it.
std::string UniteManifests(std::span<const schema::Manifest::Reader> manifests);

}  // namespace kiln::artifacts
