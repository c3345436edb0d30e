#pragma once

#include <map>

#include "coordinator/builds.h"
#include "coordinator/registry_desk.h"

namespace kiln {

// Has workers run the models that a client cannot. Weights go only to a worker that the team
// trusts, and only while it holds the job.
class TrialDesk {
 public:
  TrialDesk(Store& store, Space& space, RegistryDesk& registry, Scheduler& scheduler, Sender send)
      : store_(store),
        space_(space),
        registry_(registry),
        scheduler_(scheduler),
        send_(std::move(send)) {}

  void Handle(const Caller& caller, const std::string& peer, schema::TrialRequest::Reader request,
              schema::FromCoordinator::Builder answer);
  std::string Lend(const Caller& caller, schema::ToCoordinator::Borrow::Reader request);

  bool Has(const Digest& key) const { return trials_.contains(key); }
  // For a job that has just been assigned.
  std::string InputOf(const Digest& key);
  void EndTry(const Scheduler::Tried& tried);
  // Drops the trials whose clients have stopped asking.
  void Tick();

  void AddRoots(std::vector<Digest>& roots) const;

 private:
  struct Trial {
    Share share;
    Digest manifest;
    std::string job;  // As the client sent it.
    std::set<Digest> chunks;
    std::string peer;
    Scheduler::Time asked{};
    std::optional<Outcome> outcome;
  };

  Trial TrialFor(const std::string& team, schema::TrialRequest::Reader request);

  Store& store_;
  Space& space_;
  RegistryDesk& registry_;
  Scheduler& scheduler_;
  Sender send_;
  std::map<Digest, Trial> trials_;
};

}  // namespace kiln
