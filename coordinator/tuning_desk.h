#pragma once

#include <map>

#include "coordinator/access.h"
#include "coordinator/builds.h"
#include "coordinator/tuning_round.h"

namespace kiln {

// Answers `kiln tune`: it takes rounds through the scheduler, and remembers how far runs have come.
class TuningDesk {
 public:
  TuningDesk(Store& store, TuningRecords& records, Scheduler& scheduler, Sender send,
             std::function<WallTime()> clock)
      : store_(store),
        records_(records),
        scheduler_(scheduler),
        send_(std::move(send)),
        clock_(std::move(clock)) {}

  void Handle(const Caller& caller, const std::string& peer, schema::TuningRequest::Reader request,
              schema::FromCoordinator::Builder answer);
  // The runs that the caller may see.
  void WriteRuns(const Caller& caller, schema::Overview::Builder out);

  bool Has(const Digest& key) const { return jobs_.contains(key); }
  // For a job that has just been assigned.
  Pipeline::Input InputOf(const Digest& key) const { return jobs_.at(key).input; }
  void EndTry(const Scheduler::Tried& tried);
  // Drops the rounds whose clients have stopped asking.
  void Tick();

 private:
  struct Round {
    TuningRound work;
    Share share;
    std::string compiler;
    std::vector<Outcome> built;
    std::set<Digest> awaited;
    std::string peer;
    Scheduler::Time asked{};
    std::optional<Outcome> outcome;
  };
  struct RoundJob {
    Digest round;
    size_t number;
    Pipeline::Input input;
  };

  void Ask(const Caller& caller, const std::string& peer,
           schema::TuningRequest::Round::Reader request, schema::FromCoordinator::Builder answer);
  void Want(const Digest& id, size_t number, Pipeline::Input input);
  std::string ObstacleOf(const Round& round) const;
  void Drop(const Digest& id);
  void Note(const std::string& team, schema::TuningRun::Reader run);

  Store& store_;
  TuningRecords& records_;
  Scheduler& scheduler_;
  Sender send_;
  std::function<WallTime()> clock_;
  std::map<Digest, Round> rounds_;
  std::map<Digest, RoundJob> jobs_;
};

}  // namespace kiln
