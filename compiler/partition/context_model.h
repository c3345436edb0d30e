// Writes the model by which ONNX Runtime runs a partition. docs/formats.md describes it.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "base/digest.h"
#include "compiler/partition/partition.h"

namespace kiln::compiler {

// Returns where a file with this digest belongs beside the context model at `model`. The name
// changes with the contents, so a model never runs a bundle of another build.
std::filesystem::path CompanionPath(const std::filesystem::path& model, const Digest& digest,
                                    std::string_view extension = ".kiln");

// Writes the partition's model to `path`, with an EPContext node in place of each part. `bundles`
// has the CompanionPath of each part's bundle. If `path` held a context model, the companions that
// only that one used are removed.
void WriteContextModel(const Partition& partition,
                       const std::vector<std::filesystem::path>& bundles, const std::string& target,
                       const std::filesystem::path& path);

}  // namespace kiln::compiler
