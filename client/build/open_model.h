#pragma once

#include <list>
#include <memory>
#include <optional>

#include "client/build/request.h"
#include "client/build/source_digest.h"
#include "compiler/variants/base_model.h"

namespace kiln::client {

// Opens the request's model, with the outputs, the overridable initializers, the states and the
// weights that it asks for.
compiler::ModelFile OpenModel(const Request& request);

class OpenedModel {
 public:
  explicit OpenedModel(compiler::ModelFile file) : file_(std::move(file)) {}

  const compiler::ModelFile& file() const { return file_; }
  // Starts on the digest, unless that has been done.
  const SourceDigest& digest() { return digest_ ? *digest_ : digest_.emplace(file_); }

 private:
  compiler::ModelFile file_;
  std::optional<SourceDigest> digest_;
};

// Opens the models of a series of requests. Neighbouring requests for one model's targets get the
// same object, and the variants of a model share what has been read and hashed of it.
class ModelOpener {
 public:
  // `request` must outlive this object.
  std::shared_ptr<OpenedModel> Open(const Request& request);

 private:
  compiler::BaseModel& BaseFor(const compiler::BaseSettings& settings);

  const Request* last_request_ = nullptr;
  std::shared_ptr<OpenedModel> last_;
  std::list<std::pair<compiler::BaseSettings, compiler::BaseModel>> bases_;  // The latest first.
};

}  // namespace kiln::client
