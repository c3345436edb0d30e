#pragma once

#include <functional>
#include <future>
#include <thread>

#include "base/digest.h"
#include "compiler/onnx/model_file.h"

namespace kiln::client {

// Runs ModelFile::ComputeDigest on a thread of its own. The model must outlive this object.
class SourceDigest {
 public:
  explicit SourceDigest(const compiler::ModelFile& model);

  // Waits for the digest and returns it. `check_in` is called while it waits, and may throw. It
  // throws if the model's files have changed since they were opened, so a call also vouches for all
  // the weights that were read before it.
  Digest Get(const std::function<void()>& check_in) const;

 private:
  const compiler::ModelFile& model_;
  std::shared_future<Digest> digest_;
  std::jthread thread_;
};

// Throws an invalid-input error unless the model's files have the digest that a bundle records for
// its source. A model that is opened again after it was compiled may be another one.
void RequireSource(const compiler::ModelFile& model, const Digest& compiled);

}  // namespace kiln::client
