#include "tools/client/weight_transfer.h"

#include <deque>
#include <fstream>
#include <map>

#include "artifacts/digest.h"
#include "tools/client/temporary_folder.h"

namespace kiln {
namespace {

constexpr size_t kMostCalls = 512;

// Calls in flight, whose answers are taken in order.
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
    while (calls_.size() >= kMostCalls || bytes_ + bytes > kWindowBytes) TakeOne();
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

Uploaded UploadWeights(Farm& farm, const std::string& build,
                       const std::vector<WeightView>& weights) {
  Uploaded uploaded;
  std::map<Digest, std::string_view> chunks;
  Draft<schema::WeightList> list;
  auto listed = list->initWeights(weights.size());
  for (uint32_t i = 0; const WeightView& weight : weights) {
    auto out = listed[i++];
    out.setElementType(static_cast<uint8_t>(weight.type));
    Fill(out.initShape(weight.shape.size()), weight.shape);
    auto digests = out.initChunks((weight.bytes.size() + kChunkBytes - 1) / kChunkBytes);
    for (uint32_t k = 0; k < digests.size(); ++k) {
      farm.CheckIn();
      const std::string_view chunk = weight.bytes.substr(k * kChunkBytes, kChunkBytes);
      digests.set(k, AsData(chunks.emplace(DigestOf(chunk), chunk).first->first.view()));
    }
    uploaded.bytes += weight.bytes.size();
  }
  uploaded.list = list.Bytes();

  const Farm::Answer answer = farm.Ask(About(build, [&](schema::BuildRequest::Builder request) {
    auto digests = request.initMissing(chunks.size());
    for (uint32_t i = 0; const auto& [digest, chunk] : chunks)
      digests.set(i++, AsData(digest.view()));
  }));
  Window window(farm);
  for (const auto digest : answer->getMissing()) {
    const std::string_view chunk = chunks.at(Digest::FromBytes(AsView(digest)));
    window.Post(chunk.size(),
                About(build, [&](auto request) { request.setUpload(AsData(chunk)); }));
    uploaded.sent += chunk.size();
  }
  window.Finish();
  return uploaded;
}

DownloadedWeights::DownloadedWeights(Farm& farm, const std::string& build,
                                     schema::WeightList::Reader list,
                                     const std::filesystem::path& folder) {
  const TemporaryFolder temporary(folder);
  std::ofstream file(temporary.path() / "weights", std::ios::binary);
  std::vector<size_t> sizes(list.getWeights().size());
  Window window(farm);
  for (size_t i = 0; const auto weight : list.getWeights()) {
    for (const capnp::Data::Reader digest : weight.getChunks()) {
      window.Post(kChunkBytes, About(build, [&](auto request) { request.setDownload(digest); }),
                  [&, digest, i](schema::FromCoordinator::Reader answer) {
                    const std::string_view chunk = AsView(answer.getChunk());
                    Require(DigestOf(chunk).view() == AsView(digest),
                            "a chunk of its weights came damaged");
                    Require(!(file << chunk).fail(), "cannot write to ", folder.string(), ": ",
                            ErrnoText());
                    sizes[i] += chunk.size();
                  });
    }
    ++i;
  }
  window.Finish();
  Require(!file.flush().fail(), "cannot write to ", folder.string(), ": ", ErrnoText());
  std::string_view rest = file_.emplace(temporary.path() / "weights").bytes();
  for (size_t i = 0; const auto weight : list.getWeights()) {
    const std::optional<ElementType> type = ElementTypeNumbered(weight.getElementType());
    if (!type) throw InvalidInput("a weight has no known element type");
    weights_.push_back({*type, ToVector(weight.getShape()), rest.substr(0, sizes[i])});
    rest.remove_prefix(sizes[i++]);
  }
}

}  // namespace kiln
