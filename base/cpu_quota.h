#pragma once

#include <filesystem>
#include <optional>

namespace kiln {

// Returns the number of CPUs that this process's control groups give it time for, rounded up, or
// nothing if none has a quota. It reads both versions of cgroups, and every visible ancestor.
// `root` stands for the root of the file system.
std::optional<int> CpuQuota(const std::filesystem::path& root = "/");

}  // namespace kiln
