#pragma once

#include <filesystem>
#include <functional>
#include <optional>
#include <vector>

#include "artifacts/digest.h"
#include "compiler/onnx/model_file.h"
#include "protocol/farm.capnp.h"

namespace kiln {

using ChunkSink = std::function<void(std::string_view)>;
// Gives the sink the chunks with these digests, in order, and none that is damaged.
using ChunkSource = std::function<void(const std::vector<Digest>&, const ChunkSink&)>;

// Returns `chunk`. Throws an invalid-input error unless it has that digest.
std::string_view Intact(std::string_view chunk, const Digest& digest);

// The weights of a model, gathered from their chunks into a nameless file on the disk of `folder`.
class WeightFile {
 public:
  WeightFile(schema::WeightList::Reader list, const ChunkSource& source,
             const std::filesystem::path& folder);

  const std::vector<WeightView>& weights() const { return weights_; }

 private:
  std::optional<MappedFile> file_;
  std::vector<WeightView> weights_;
};

}  // namespace kiln
