#pragma once

#include <map>
#include <string>
#include <vector>

#include "tools/client/farm.h"
#include "worker/weight_file.h"

namespace kiln {

// Bytes in chunks, each of which is kept once however often it comes. It holds views.
class Chunks {
 public:
  struct Piece {
    Digest digest;
    size_t size;
  };

  explicit Chunks(const Farm& farm) : farm_(farm) {}

  // No chunk spans two calls, so a fine-tune shares those of every tensor that it left alone.
  std::vector<Piece> Add(std::string_view bytes);
  void Add(std::string_view bytes,
           const std::function<capnp::List<capnp::Data>::Builder(uint32_t)>& list);

  const std::map<Digest, std::string_view>& all() const { return all_; }

 private:
  const Farm& farm_;
  std::map<Digest, std::string_view> all_;
};

// Chunks to and from a farm, with a bounded number of bytes on the way.
class Shelf {
 public:
  struct Uploaded {
    std::string list;    // A WeightList.
    uint64_t bytes = 0;  // Of the weights.
    uint64_t sent = 0;
  };

  // Those of a kept build, or with no build those of the team's registry.
  explicit Shelf(Farm& farm, std::string build = "") : farm_(farm), build_(std::move(build)) {}

  // Sends those that the farm lacks, and returns their size.
  uint64_t Upload(const Chunks& chunks) const;
  Uploaded UploadWeights(const std::vector<WeightView>& weights) const;
  // A ChunkSource.
  void Download(const std::vector<Digest>& digests, const ChunkSink& sink) const;

 private:
  template <typename Fill>
  Farm::Fill Call(const Fill& fill) const {
    return build_.empty() ? ToRegistry(fill) : About(build_, fill);
  }

  Farm& farm_;
  std::string build_;
};

}  // namespace kiln
