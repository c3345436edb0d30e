#include "client/rpc/chunk_transfer.h"

#include <deque>

namespace kiln::client {
namespace {

using protocol::kChunkBytes;

constexpr size_t kMaxCalls = 512;

// A bounded window of calls in flight, whose answers are taken in order.
class Window {
 public:
  explicit Window(Farm& farm) : farm_(farm) {}
  Window(const Window&) = delete;
  Window& operator=(const Window&) = delete;
  ~Window() {
    if (!calls_.empty()) farm_.Abandon();
  }

  using Take = std::function<void(schema::FromCoordinator::Reader)>;

  void Post(size_t bytes, const Farm::Fill& fill, Take take = [](auto) {}) {
    while (calls_.size() >= kMaxCalls || bytes_ + bytes > protocol::kWindowBytes) TakeOne();
    calls_.push_back({farm_.Post(fill), bytes, std::move(take)});
    bytes_ += bytes;
  }

  void Finish() {
    while (!calls_.empty()) TakeOne();
  }

 private:
  struct Call {
    uint64_t number;
    size_t bytes;
    Take take;
  };

  void TakeOne() {
    calls_.front().take(*farm_.Await(calls_.front().number));
    bytes_ -= calls_.front().bytes;
    calls_.pop_front();
  }

  Farm& farm_;
  std::deque<Call> calls_;
  size_t bytes_ = 0;
};

}  // namespace

std::vector<Chunks::Piece> Chunks::Add(std::string_view bytes) {
  std::vector<Piece> pieces;
  for (size_t start = 0; start < bytes.size(); start += kChunkBytes) {
    farm_.CheckIn();
    const std::string_view chunk = bytes.substr(start, kChunkBytes);
    all_.emplace(pieces.emplace_back(DigestOf(chunk), chunk.size()).digest, chunk);
  }
  return pieces;
}

void Chunks::Add(std::string_view bytes,
                 const std::function<capnp::List<capnp::Data>::Builder(uint32_t)>& list) {
  const std::vector<Piece> pieces = Add(bytes);
  auto digests = list(pieces.size());
  for (uint32_t i = 0; i < digests.size(); ++i) digests.set(i, AsData(pieces[i].digest.view()));
}

uint64_t ChunkTransfer::Upload(const Chunks& chunks) const {
  const Farm::Answer answer = farm_.Ask(Call([&](auto request) {
    auto digests = request.initMissing(chunks.all().size());
    auto sizes = request.initSizes(chunks.all().size());
    for (uint32_t i = 0; const auto& [digest, chunk] : chunks.all()) {
      sizes.set(i, chunk.size());
      digests.set(i++, AsData(digest.view()));
    }
  }));
  uint64_t sent = 0;
  Window window(farm_);
  for (const auto digest : answer->getMissing()) {
    const std::string_view chunk = chunks.all().at(Digest::FromBytes(AsView(digest)));
    window.Post(chunk.size(), Call([&](auto request) { request.setUpload(AsData(chunk)); }));
    sent += chunk.size();
  }
  window.Finish();
  return sent;
}

void ChunkTransfer::Download(const std::vector<Digest>& digests,
                             const protocol::ChunkSink& sink) const {
  Window window(farm_);
  for (const Digest& digest : digests) {
    window.Post(kChunkBytes,
                Call([&](auto request) { request.setDownload(AsData(digest.view())); }),
                [&](auto answer) { sink(protocol::Intact(AsView(answer.getChunk()), digest)); });
  }
  window.Finish();
}

}  // namespace kiln::client
