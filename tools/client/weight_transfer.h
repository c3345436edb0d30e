#pragma once

// Weights to and from a farm, in chunks, with a bounded number of bytes on the way.

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "compiler/onnx/model_file.h"
#include "tools/client/farm.h"

namespace kiln {

struct Uploaded {
  std::string list;    // A WeightList.
  uint64_t bytes = 0;  // Of the weights.
  uint64_t sent = 0;
};

// Sends the chunks that the farm lacks. No chunk spans two tensors, so a fine-tune shares those of
// every tensor that it left alone.
Uploaded UploadWeights(Farm& farm, const std::string& build,
                       const std::vector<WeightView>& weights);

// The weights of a model of a kept build, in a nameless file on the disk of `folder`.
class DownloadedWeights {
 public:
  DownloadedWeights(Farm& farm, const std::string& build, schema::WeightList::Reader list,
                    const std::filesystem::path& folder);

  const std::vector<WeightView>& weights() const { return weights_; }

 private:
  std::optional<MappedFile> file_;
  std::vector<WeightView> weights_;
};

}  // namespace kiln
