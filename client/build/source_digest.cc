#include "client/build/source_digest.h"

#include "base/error.h"

namespace kiln::client {

SourceDigest::SourceDigest(const compiler::ModelFile& model) : model_(model) {
  std::packaged_task<Digest(std::stop_token)> task([&model](const std::stop_token& stop) {
    return model.ComputeDigest([&] {
      if (stop.stop_requested()) throw Transient("the digest is no longer wanted");
    });
  });
  digest_ = task.get_future();
  thread_ = std::jthread(std::move(task));
}

Digest SourceDigest::Get(const std::function<void()>& check_in) const {
  constexpr std::chrono::milliseconds kCheckInInterval(50);
  while (digest_.wait_for(kCheckInInterval) != std::future_status::ready) check_in();
  model_.RequireUnchanged();
  return digest_.get();
}

void RequireSource(const compiler::ModelFile& model, const Digest& compiled) {
  Require(SourceDigest(model).Get([] {}) == compiled,
          "the model changed after it was compiled; try again");
}

}  // namespace kiln::client
