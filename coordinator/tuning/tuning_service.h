#pragma once

#include <map>

#include "coordinator/auth/access.h"
#include "coordinator/scheduler/job_owner.h"
#include "coordinator/tuning/tuning_round.h"

namespace kiln::coordinator {

// Handles the requests of `kiln tune`. It takes each round's jobs through the scheduler, and stores
// the progress of runs, so that they can be resumed and shown on the dashboard. A round that its
// client stops polling is dropped.
class TuningService : public JobOwner {
 public:
  TuningService(artifacts::Store& store, TuningRecords& records, Scheduler& scheduler,
                protocol::Sender send, std::function<WallTime()> clock)
      : store_(store),
        records_(records),
        scheduler_(scheduler),
        send_(std::move(send)),
        clock_(std::move(clock)) {}

  void Handle(const Caller& caller, const std::string& peer, schema::TuningRequest::Reader request,
              schema::FromCoordinator::Builder answer);
  // Writes the most recent runs that the caller may see.
  void WriteRuns(const Caller& caller, schema::Overview::Builder out);

  std::string BeginTry(const Digest& key) override { return jobs_.at(key).input; }
  void EndTry(const Scheduler::Tried& tried) override;
  void Tick() override;

 private:
  struct Round {
    TuningRound work;
    Share share;
    std::string compiler;
    std::vector<protocol::Outcome> built;
    std::set<Digest> awaited;
    std::string peer;
    Scheduler::Time asked{};  // When the client last polled.
    std::optional<protocol::Outcome> outcome;
  };
  struct RoundJob {
    Digest round;
    size_t number;
    std::string input;
  };

  void Ask(const Caller& caller, const std::string& peer,
           schema::TuningRequest::Round::Reader request, schema::FromCoordinator::Builder answer);
  void Want(const Digest& id, size_t number, schema::JobKind kind, std::string input);
  std::string ObstacleOf(const Round& round) const;
  void Drop(const Digest& id);
  void Note(const std::string& team, schema::TuningRun::Reader run);

  artifacts::Store& store_;
  TuningRecords& records_;
  Scheduler& scheduler_;
  protocol::Sender send_;
  std::function<WallTime()> clock_;
  std::map<Digest, Round> rounds_;
  std::map<Digest, RoundJob> jobs_;
};

}  // namespace kiln::coordinator
