#pragma once

#include <map>

#include "coordinator/registry/registry_service.h"
#include "coordinator/scheduler/job_owner.h"

namespace kiln::coordinator {

// Runs trials on workers. A trial checks or times a model, usually one that the client's own
// machine cannot run. Weights go only to a worker that the team trusts, and only while it holds the
// job.
class TrialService : public JobOwner {
 public:
  TrialService(artifacts::Store& store, Uploads& uploads, Downloads& downloads, Holds& holds,
               RegistryService& registry, Scheduler& scheduler, protocol::Sender send)
      : store_(store),
        uploads_(uploads),
        downloads_(downloads),
        holds_(holds),
        registry_(registry),
        scheduler_(scheduler),
        send_(std::move(send)) {}

  // Starts a trial, or polls one. The answer is empty until the trial ends, and is then a
  // TrialResult or a failure. A trial that its client stops polling is dropped.
  void Handle(const Caller& caller, Call& call, schema::TrialRequest::Reader request,
              schema::FromCoordinator::Builder answer);
  // Answers with a chunk of a trial's weights or inputs. Throws a transient error unless the caller
  // holds the lease of a trial that has that chunk.
  void ReadChunk(const Caller& caller, Call& call,
                 schema::ToCoordinator::ReadChunk::Reader request);
  // Does the same for several chunks, but answers with links to the bucket.
  void LocateChunks(const Caller& caller, Call& call,
                    schema::ToCoordinator::LocateChunks::Reader request);

  std::string BeginTry(const Digest& key) override;
  void EndTry(const Scheduler::Tried& tried) override;
  void Tick() override;
  void AddRoots(std::vector<Digest>& roots) const override;

 private:
  struct Trial {
    Share share;
    Digest manifest;
    std::string job;  // A serialised TrialJob, as the client sent it.
    std::set<Digest> chunks;
    std::string peer;
    Scheduler::Time asked{};  // When the client last polled.
    std::optional<protocol::Outcome> outcome;
  };

  const std::string& TeamOf(const Caller& caller, uint64_t lease,
                            const std::vector<capnp::Data::Reader>& chunks) const;
  Trial TrialFor(const Uploads::Source& source, schema::TrialRequest::Reader request);

  artifacts::Store& store_;
  Uploads& uploads_;
  Downloads& downloads_;
  Holds& holds_;
  RegistryService& registry_;
  Scheduler& scheduler_;
  protocol::Sender send_;
  std::map<Digest, Trial> trials_;
};

}  // namespace kiln::coordinator
