#include "worker/jobs/trial_job.h"

#include "base/log.h"
#include "base/temporary_folder.h"
#include "protocol/http/link_client.h"
#include "protocol/schema/wire.h"
#include "worker/jobs/assemble.h"
#include "worker/jobs/trial.h"
#include "worker/jobs/weight_file.h"

namespace kiln::worker {
namespace {

constexpr std::chrono::milliseconds kStep(500);

// Reads a trial's chunks from the farm's bucket, or else from the coordinator. It has its own
// connection, because the worker's belongs to the thread that sends heartbeats. If the coordinator
// never answers, the job's time limit ends the wait.
class ChunkReader {
 public:
  ChunkReader(const protocol::Route& route, uint64_t lease)
      : connection_(route, protocol::PeerName("reader")), lease_(lease) {}

  void Get(const std::vector<protocol::Chunk>& chunks, const protocol::ChunkSink& sink) {
    bucket_.Download(chunks, std::bind_front(&ChunkReader::Locate, this),
                     std::bind_front(&ChunkReader::Relay, this), sink);
  }

 private:
  using Answer = Parsed<schema::FromCoordinator>;

  // A coordinator of release 0.1 refuses the request. Any refusal counts as an answer without
  // links.
  Answer Locate(std::span<const protocol::Chunk> chunks) {
    Draft<schema::ToCoordinator> message;
    message->initLocateChunks().setLease(lease_);
    protocol::WriteDigests(chunks, message->getLocateChunks().initChunks(chunks.size()));
    Answer answer = Ask(message);
    if (answer->isLinks()) return answer;
    Draft<schema::FromCoordinator> none;
    none->initLinks(0);
    return Answer(none.Bytes());
  }

  void Relay(const std::vector<protocol::Chunk>& chunks, const protocol::ChunkSink& sink) {
    for (const auto& [digest, size] : chunks) {
      Draft<schema::ToCoordinator> message;
      message->initReadChunk().setLease(lease_);
      message->getReadChunk().setChunk(AsData(digest.view()));
      const Answer answer = Ask(message);
      if (answer->isFailure()) throw Transient(AsString(answer->getFailure().getMessage()));
      sink(protocol::Intact(AsView(answer->getChunk()), digest));
    }
  }

  Answer Ask(Draft<schema::ToCoordinator>& message) {
    message->setCall(++calls_);
    for (bool send = connection_.connected();; send = connection_.TakeReconnected()) {
      if (send) connection_.Send(message.Bytes());
      const std::optional<std::string> bytes = connection_.Receive(kStep);
      if (!bytes) continue;
      Answer answer(*bytes);
      if (answer->getCall() == calls_ || (answer->getCall() == 0 && answer->isFailure()))
        return answer;
    }
  }

  protocol::Connection connection_;
  uint64_t lease_;
  uint64_t calls_ = 0;
  protocol::LinkClient bucket_{[] {},
                               [](const std::string& warning) {
                                 StartLogging();
                                 LogWarning("bucket unreachable", {{"cause", warning}});
                               }};
};

// Assembles and opens the job's bundle. Its files are unlinked before it runs, so that a crash
// leaves no weights behind.
std::deque<runtime::Bundle> BundleOf(schema::TrialJob::Reader job,
                                     const protocol::ChunkSource& source) {
  const TemporaryFolder folder;
  const WeightFile weights(job.getWeights(), source, folder.path());
  const std::filesystem::path path = folder.path() / "trial.kiln";
  Assemble(*Parsed<schema::Manifest>(AsView(job.getManifest())), weights.weights(), {}, path,
           [] {});
  std::deque<runtime::Bundle> bundles;
  bundles.emplace_back(path, runtime::OpenOptions{.check_weights = false});
  return bundles;
}

}  // namespace

protocol::Outcome RunTrialJob(const protocol::Route& route, uint64_t lease,
                              std::string_view input) try {
  const Parsed<schema::TrialJob> job(input);
  ChunkReader reader(route, lease);
  std::vector<protocol::Chunk> chunks;
  for (const auto digest : job->getTrial())
    chunks.emplace_back(Digest::FromBytes(AsView(digest)), protocol::kChunkBytes);
  std::string trial;
  reader.Get(chunks, [&](std::string_view chunk) { trial += chunk; });
  return RunTrial(BundleOf(*job, std::bind_front(&ChunkReader::Get, &reader)),
                  *Parsed<schema::Trial>(trial));
} catch (...) {
  return CurrentError();
}

}  // namespace kiln::worker
