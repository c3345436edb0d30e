#include "client/rpc/chunk_transfer.h"

#include <algorithm>
#include <deque>
#include <span>

#include "base/parallel.h"

namespace kiln::client {
namespace {

using protocol::kChunkBytes;

constexpr size_t kMaxCalls = 512;
constexpr int kTriesOfBucket = 3;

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

std::vector<protocol::Chunk> MissingIn(const Farm::Answer& answer, const Chunks& chunks) {
  std::vector<protocol::Chunk> missing;
  for (const auto bytes : answer->getMissing()) {
    const Digest digest = Digest::FromBytes(AsView(bytes));
    missing.emplace_back(digest, chunks.all().at(digest).size());
  }
  return missing;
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
  std::vector<protocol::Chunk> missing = MissingIn(answer, chunks);
  // In the order of their addresses, the chunks of a file are read from its start to its end.
  std::ranges::sort(missing, {},
                    [&](const auto& each) { return chunks.all().at(each.digest).data(); });
  uint64_t sent = 0;
  for (const protocol::Chunk& chunk : missing) sent += chunk.size;
  for (std::span<const protocol::Chunk> rest = missing; !rest.empty();) {
    const bool is_direct = farm_.bucket() != nullptr && farm_.bucket()->is_usable();
    const std::span batch = is_direct ? protocol::LinkClient::NextBatch(rest) : rest;
    rest = rest.subspan(batch.size());
    std::vector left(batch.begin(), batch.end());
    // A change of leader loses the offers, and is no reason to relay.
    for (int tries = 1; is_direct && !left.empty() && farm_.bucket()->is_usable(); ++tries) {
      left = UploadToBucket(left, chunks);
      if (!left.empty() && tries == kTriesOfBucket)
        farm_.bucket()->GiveUp("the coordinator does not find what was sent there");
    }
    Relay(left, chunks);
  }
  return sent;
}

// Returns the chunks that have not arrived.
std::vector<protocol::Chunk> ChunkTransfer::UploadToBucket(std::span<const protocol::Chunk> batch,
                                                           const Chunks& chunks) const {
  protocol::LinkClient& bucket = *farm_.bucket();
  std::vector<std::string_view> bodies;
  for (const protocol::Chunk& chunk : batch) bodies.push_back(chunks.all().at(chunk.digest));
  const auto offer = [&] {
    std::vector<std::string> sums(batch.size());
    // Only this ties the MD5 to the digest, should a mapped file have changed since that was taken.
    InParallel(bucket.needs_md5() ? sums.size() : 0, UsableCpus(), [&](size_t i) {
      sums[i] = Md5Of(bodies[i]);
      Require(DigestOf(bodies[i]) == batch[i].digest, "a file changed while it was being sent");
    });
    return farm_.Ask(Call([&](auto request) {
      auto list = request.initBucket().initOffer(batch.size());
      for (uint32_t i = 0; i < list.size(); ++i) {
        list[i].setDigest(AsData(batch[i].digest.view()));
        list[i].setSize(batch[i].size);
        list[i].setMd5(AsData(sums[i]));
      }
    }));
  };
  Farm::Answer links = offer();
  if (links->isNeedsMd5()) {
    bucket.NoteNeedsMd5();
    links = offer();
  }
  if (!bucket.Upload(links, bodies)) return {batch.begin(), batch.end()};
  const Farm::Answer answer = farm_.Ask(Call([&](auto request) {
    protocol::WriteDigests(batch, request.initBucket().initConfirm(batch.size()));
  }));
  return MissingIn(answer, chunks);
}

void ChunkTransfer::Relay(std::span<const protocol::Chunk> missing, const Chunks& chunks) const {
  Window window(farm_);
  ForEachMessage(missing, [&](std::span<const protocol::Chunk> run, size_t bytes) {
    window.Post(bytes, Call([&](auto request) {
                  auto list = request.initUploads(run.size());
                  for (uint32_t i = 0; i < list.size(); ++i)
                    list.set(i, AsData(chunks.all().at(run[i].digest)));
                }));
  });
  window.Finish();
}

void ChunkTransfer::DownloadRelayed(const std::vector<protocol::Chunk>& chunks,
                                    const protocol::ChunkSink& sink) const {
  Window window(farm_);
  ForEachMessage(chunks, [&](std::span<const protocol::Chunk> run, size_t bytes) {
    const auto ask = [&](auto request) {
      protocol::WriteDigests(run, request.initDownloads(run.size()));
    };
    window.Post(bytes, Call(ask), [&sink, run](schema::FromCoordinator::Reader answer) {
      Require(answer.getChunks().size() == run.size(), "a chunk did not come");
      for (const auto chunk : answer.getChunks()) sink(AsView(chunk));
    });
  });
  window.Finish();
}

void ChunkTransfer::DownloadWith(const protocol::ChunkSource& relay,
                                 const std::vector<protocol::Chunk>& chunks,
                                 const protocol::ChunkSink& sink) const {
  if (farm_.bucket() == nullptr) return relay(chunks, sink);
  const auto locate = [&](std::span<const protocol::Chunk> batch) {
    return farm_.Ask(Call([&](auto request) {
      protocol::WriteDigests(batch, request.initBucket().initLocate(batch.size()));
    }));
  };
  farm_.bucket()->Download(chunks, locate, relay, sink);
}

void ChunkTransfer::DownloadUnchecked(const std::vector<protocol::Chunk>& chunks,
                                      const protocol::ChunkSink& sink) const {
  DownloadWith(std::bind_front(&ChunkTransfer::DownloadRelayed, this), chunks, sink);
}

void ChunkTransfer::Download(const std::vector<protocol::Chunk>& chunks,
                             const protocol::ChunkSink& sink) const {
  const auto relay = [&](const std::vector<protocol::Chunk>& some,
                         const protocol::ChunkSink& take) {
    size_t next = 0;
    DownloadRelayed(
        some, [&](std::string_view bytes) { take(protocol::Intact(bytes, some[next++].digest)); });
  };
  DownloadWith(relay, chunks, sink);
}

}  // namespace kiln::client
