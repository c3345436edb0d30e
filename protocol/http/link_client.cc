#include "protocol/http/link_client.h"

#include <atomic>
#include <cstdlib>
#include <future>
#include <optional>
#include <thread>
#include <utility>

#include "base/parallel.h"
#include "protocol/schema/wire.h"

namespace kiln::protocol {
namespace {

constexpr size_t kParallelTransfers = 8;
constexpr size_t kBatchBytes = size_t{32} << 20;
constexpr std::chrono::minutes kTransferTimeout(2);
constexpr std::chrono::seconds kTransferStall(8);
constexpr std::chrono::minutes kRestAfterFailure(1);
constexpr std::chrono::milliseconds kCheckInInterval(50);
constexpr std::chrono::milliseconds kPauseBeforeRetry(100);
constexpr int kTriesPerLink = 3;
constexpr int64_t kNoSuchObject = 404;

std::string CertificatesForLinks() {
  // NOLINTNEXTLINE(concurrency-mt-unsafe): nothing changes the environment.
  const char* given = std::getenv("AWS_CA_BUNDLE");
  return given != nullptr && *given != '\0' ? given : SystemCertificates();
}

void RequireSuccess(const HttpAnswer& answer) {
  if (answer.status == 0) throw Transient(answer.failure);
  if (answer.status / 100 != 2) throw Transient("it answers with HTTP status ", answer.status);
}

}  // namespace

void WriteDigests(std::span<const Chunk> chunks, capnp::List<capnp::Data>::Builder list) {
  for (uint32_t i = 0; i < list.size(); ++i) list.set(i, AsData(chunks[i].digest.view()));
}

// Transfers that run on other threads. Those that have not begun are dropped with this object.
class LinkClient::Batch {
 public:
  Batch(size_t count, std::function<void(size_t)> transfer)
      : done_(std::async(std::launch::async, [this, count, transfer = std::move(transfer)] {
          InParallel(count, kParallelTransfers, [&](size_t index) {
            if (!dropped_) transfer(index);
          });
        })) {}
  ~Batch() { dropped_ = true; }

  std::future<void>& done() { return done_; }

 private:
  std::atomic<bool> dropped_ = false;
  std::future<void> done_;
};

LinkClient::LinkClient(std::function<void()> check_in, std::function<void(const std::string&)> warn)
    : check_in_(std::move(check_in)), warn_(std::move(warn)), connections_([] {
        return std::make_unique<HttpConnection>(CertificatesForLinks(), kTransferTimeout,
                                                std::stop_token(), kTransferStall);
      }) {}

void LinkClient::GiveUp(const std::string& cause) {
  if (unusable_until_ == std::chrono::steady_clock::time_point())
    warn_("weights travel through the coordinator, because the bucket failed: " + cause);
  unusable_until_ = std::chrono::steady_clock::now() + kRestAfterFailure;
}

std::span<const Chunk> LinkClient::NextBatch(std::span<const Chunk> chunks) {
  size_t count = 0;
  for (size_t bytes = 0;
       count < std::min(chunks.size(), kMaxChunksPerBucketRequest) && bytes < kBatchBytes;)
    bytes += std::min(chunks[count++].size, kChunkBytes);
  return chunks.first(count);
}

// Even a healthy S3 server answers 500 or 503 now and then.
HttpAnswer LinkClient::Send(schema::Link::Reader link, const HttpRequest& request) {
  HttpIdentity identity;
  for (const auto header : link.getHeaders()) identity.headers.push_back(AsString(header));
  for (int tries = 1;; std::this_thread::sleep_for(tries++ * kPauseBeforeRetry)) {
    HttpAnswer answer = connections_.Borrow()->Send(AsString(link.getUrl()), request, identity);
    if (tries == kTriesPerLink || (answer.status != 0 && answer.status / 100 != 5)) return answer;
  }
}

bool LinkClient::Finish(Batch& batch) {
  while (batch.done().wait_for(kCheckInInterval) != std::future_status::ready) check_in_();
  try {
    batch.done().get();
    return true;
  } catch (const Error& error) {
    GiveUp(error.what());
    return false;
  }
}

bool LinkClient::Upload(const Links& links, std::span<const std::string_view> bodies) {
  const std::vector<schema::Link::Reader> each = ToVector(links->getLinks());
  Require(each.size() == bodies.size(), "a link did not come");
  Batch batch(each.size(), [&](size_t i) {
    if (each[i].getUrl().size() == 0) throw Transient("it enforces no checksum");
    RequireSuccess(Send(each[i], {HttpRequest::Method::kPut, bodies[i]}));
  });
  return Finish(batch);
}

void LinkClient::Download(std::span<const Chunk> chunks,
                          const std::function<Links(std::span<const Chunk>)>& locate,
                          const ChunkSource& relay, const ChunkSink& sink) {
  struct Part {
    std::span<const Chunk> chunks;
    std::vector<std::optional<std::string>> bytes;
    std::optional<Links> links;
    std::optional<Batch> batch;
  };
  const auto start_next = [&]() -> std::unique_ptr<Part> {
    if (chunks.empty()) return nullptr;
    auto part = std::make_unique<Part>(NextBatch(chunks));
    chunks = chunks.subspan(part->chunks.size());
    part->bytes.resize(part->chunks.size());
    if (!is_usable()) return part;
    const auto links = ToVector(part->links.emplace(locate(part->chunks))->getLinks());
    part->batch.emplace(std::min(links.size(), part->chunks.size()),
                        [this, links, &part = *part](size_t i) {
                          if (links[i].getUrl().size() == 0) return;
                          HttpAnswer answer = Send(links[i], {.limit = kChunkBytes});
                          if (answer.status == kNoSuchObject) return;
                          RequireSuccess(answer);
                          if (DigestOf(answer.body) == part.chunks[i].digest)
                            part.bytes[i] = std::move(answer.body);
                        });
    return part;
  };
  // A chunk that is missing or damaged is asked of the coordinator too, which so learns of it.
  for (std::unique_ptr<Part> next = start_next(); next;) {
    const std::unique_ptr<Part> part = std::move(next);
    if (part->batch) Finish(*part->batch);
    next = start_next();
    std::vector<Chunk> relayed;
    for (size_t i = 0; i < part->chunks.size(); ++i) {
      if (!part->bytes[i]) {
        relayed.push_back(part->chunks[i]);
        continue;
      }
      if (!relayed.empty()) relay(std::exchange(relayed, {}), sink);
      sink(*part->bytes[i]);
    }
    if (!relayed.empty()) relay(relayed, sink);
  }
}

}  // namespace kiln::protocol
