#include "client/build/source_digest.h"

#include "base/error.h"

namespace kiln::client {
namespace {

constexpr size_t kPieceBytes = size_t{4} << 20;
constexpr std::chrono::milliseconds kCheckInInterval(50);

}  // namespace

SourceDigest::SourceDigest(const compiler::ModelFile& model) : model_(model) {
  std::packaged_task<Digest(std::stop_token)> task([&model](const std::stop_token& stop) {
    Hasher hasher;
    for (const std::string_view file : model.Sources()) {
      for (size_t done = 0; done < file.size() && !stop.stop_requested(); done += kPieceBytes) {
        const std::string_view piece = file.substr(done, kPieceBytes);
        hasher.Add(piece);
        if (const MappedFile* mapped = model.FileOf(piece)) mapped->Release(piece);
      }
    }
    return hasher.Finish();
  });
  digest_ = task.get_future();
  thread_ = std::jthread(std::move(task));
}

Digest SourceDigest::Get(const std::function<void()>& check_in) const {
  while (digest_.wait_for(kCheckInInterval) != std::future_status::ready) check_in();
  model_.RequireUnchanged();
  return digest_.get();
}

void RequireSource(const compiler::ModelFile& model, const Digest& compiled) {
  Require(SourceDigest(model).Get([] {}) == compiled,
          "the model changed after it was compiled; try again");
}

}  // namespace kiln::client
