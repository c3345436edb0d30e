#include "client/rpc/chunk_transfer.h"

#include <algorithm>
#include <deque>
#include <span>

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

// Calls `visit` with runs of the chunks that each fit one message, and with their sizes.
void ForEachMessage(std::span<const protocol::Chunk> chunks,
                    const std::function<void(std::span<const protocol::Chunk>, size_t)>& visit) {
  while (!chunks.empty()) {
    size_t count = 1;
    size_t bytes = std::min(chunks[0].size, kChunkBytes);
    while (count < std::min(chunks.size(), protocol::kMaxChunksPerMessage) &&
           bytes + chunks[count].size <= kChunkBytes)
      bytes += chunks[count++].size;
    visit(chunks.first(count), bytes);
    chunks = chunks.subspan(count);
  }
}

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
  std::vector<protocol::Chunk> missing;
  for (const auto bytes : answer->getMissing()) {
    const Digest digest = Digest::FromBytes(AsView(bytes));
    missing.emplace_back(digest, chunks.all().at(digest).size());
  }
  // In the order of their addresses, the chunks of a file are read from its start to its end.
  std::ranges::sort(missing, {},
                    [&](const auto& each) { return chunks.all().at(each.digest).data(); });
  uint64_t sent = 0;
  Window window(farm_);
  ForEachMessage(missing, [&](std::span<const protocol::Chunk> run, size_t bytes) {
    window.Post(bytes, Call([&](auto request) {
                  auto list = request.initUploads(run.size());
                  for (uint32_t i = 0; i < list.size(); ++i)
                    list.set(i, AsData(chunks.all().at(run[i].digest)));
                }));
    sent += bytes;
  });
  window.Finish();
  return sent;
}

void ChunkTransfer::DownloadUnchecked(const std::vector<protocol::Chunk>& chunks,
                                      const protocol::ChunkSink& sink) const {
  Window window(farm_);
  ForEachMessage(chunks, [&](std::span<const protocol::Chunk> run, size_t bytes) {
    const auto ask = [&](auto request) {
      auto list = request.initDownloads(run.size());
      for (uint32_t i = 0; i < list.size(); ++i) list.set(i, AsData(run[i].digest.view()));
    };
    window.Post(bytes, Call(ask), [&sink, run](schema::FromCoordinator::Reader answer) {
      Require(answer.getChunks().size() == run.size(), "a chunk did not come");
      for (const auto chunk : answer.getChunks()) sink(AsView(chunk));
    });
  });
  window.Finish();
}

void ChunkTransfer::Download(const std::vector<protocol::Chunk>& chunks,
                             const protocol::ChunkSink& sink) const {
  size_t next = 0;
  DownloadUnchecked(chunks, [&](std::string_view bytes) {
    sink(protocol::Intact(bytes, chunks[next++].digest));
  });
}

}  // namespace kiln::client
