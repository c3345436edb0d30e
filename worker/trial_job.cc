#include "worker/trial_job.h"

#include "artifacts/temporary_folder.h"
#include "worker/assemble.h"
#include "worker/trial.h"
#include "worker/weight_file.h"

namespace kiln {
namespace {

constexpr std::chrono::milliseconds kStep(500);

// A connection of its own, because the worker's belongs to the thread that sends heartbeats. If the
// coordinator never answers, the job's time limit ends the wait.
class Borrower {
 public:
  Borrower(const Route& route, uint64_t lease)
      : connection_(route, PeerName("borrower")), lease_(lease) {}

  void Get(const std::vector<Digest>& digests, const ChunkSink& sink) {
    for (const Digest& digest : digests) sink(Intact(AsView(Ask(digest)->getChunk()), digest));
  }

 private:
  Parsed<schema::FromCoordinator> Ask(const Digest& digest) {
    Draft<schema::ToCoordinator> message;
    message->setCall(++calls_);
    message->initBorrow().setLease(lease_);
    message->getBorrow().setChunk(AsData(digest.view()));
    for (bool send = connection_.connected();; send = connection_.TakeReconnected()) {
      if (send) connection_.Send(message.Bytes());
      const std::optional<std::string> bytes = connection_.Receive(kStep);
      if (!bytes) continue;
      Parsed<schema::FromCoordinator> answer(*bytes);
      if (answer->isFailure()) throw Transient(AsString(answer->getFailure().getMessage()));
      if (answer->getCall() == calls_) return answer;
    }
  }

  Connection connection_;
  uint64_t lease_;
  uint64_t calls_ = 0;
};

// No file of it has a name afterwards, so a crash leaves no weights behind.
std::deque<Bundle> BundleOf(schema::TrialJob::Reader job, const ChunkSource& source) {
  const TemporaryFolder folder;
  const WeightFile weights(job.getWeights(), source, folder.path());
  const std::filesystem::path path = folder.path() / "trial.kiln";
  Assemble(*Parsed<schema::Manifest>(AsView(job.getManifest())), weights.weights(), {}, path,
           [] {});
  std::deque<Bundle> bundles;
  bundles.emplace_back(path, false);
  return bundles;
}

}  // namespace

Outcome RunTrialJob(const Route& route, uint64_t lease, std::string_view input) try {
  const Parsed<schema::TrialJob> job(input);
  Borrower borrower(route, lease);
  std::vector<Digest> digests;
  for (const auto digest : job->getTrial()) digests.push_back(Digest::FromBytes(AsView(digest)));
  std::string trial;
  borrower.Get(digests, [&](std::string_view chunk) { trial += chunk; });
  return RunTrial(BundleOf(*job, std::bind_front(&Borrower::Get, &borrower)),
                  *Parsed<schema::Trial>(trial));
} catch (...) {
  return CurrentError();
}

}  // namespace kiln
