#pragma once

#include <functional>
#include <future>
#include <thread>

#include "base/digest.h"
#include "compiler/onnx/model_file.h"

namespace kiln::client {

// Computes the SHA-256 of a model's file followed by its external data files, on a thread of its
// own. The model must outlive this object.
class SourceDigest {
 public:
  explicit SourceDigest(const compiler::ModelFile& model);

  // Waits for the digest and returns it. `check_in` is called while it waits, and may throw.
  Digest Get(const std::function<void()>& check_in) const;

 private:
  std::shared_future<Digest> digest_;
  std::jthread thread_;
};

}  // namespace kiln::client
