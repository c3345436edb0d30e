#pragma once

#include <functional>
#include <future>
#include <thread>

#include "artifacts/digest.h"
#include "compiler/onnx/model_file.h"

namespace kiln {

// The SHA-256 of a model's file and then of its external data files, taken on a thread of its own.
// The model must outlive this.
class SourceDigest {
 public:
  explicit SourceDigest(const ModelFile& model);

  // `check_in` is called while it waits, and may throw.
  Digest Get(const std::function<void()>& check_in) const;

 private:
  std::shared_future<Digest> digest_;
  std::jthread thread_;
};

}  // namespace kiln
