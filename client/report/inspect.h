#pragma once

#include <filesystem>
#include <string>

#include "runtime/bundle.h"

namespace kiln::client {

// Describes a bundle's target, inputs, outputs, kernels and launch plan, as `kiln inspect` prints
// them. If there are trusted keys, one of them must have signed it.
std::string InspectBundle(const std::filesystem::path& path, const runtime::OpenOptions& options);

}  // namespace kiln::client
