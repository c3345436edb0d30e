#pragma once

#include <optional>
#include <string>
#include <vector>

#include "coordinator/scheduler/job.h"
#include "coordinator/tuning/tuning_records.h"
#include "protocol/schema/outcome.h"

namespace kiln::coordinator {

// One round of tuning for one kernel: some candidate schedules are compiled, and then measured
// beside the rules' schedule and the current record. A client only says what to try, so nothing
// becomes a record unless workers have built and measured it.
//
// The caller runs jobs(), then the job from MeasureJobFor, and then calls Conclude.
class TuningRound {
 public:
  // Throws an invalid-input error if the request is malformed or exceeds a limit.
  TuningRound(schema::TuningRequest::Round::Reader request, std::string team,
              artifacts::Store& store, TuningRecords& records);

  const std::string& target() const { return target_; }
  // Returns the serialised CandidateJobs: one for the rules, one for the record if there is one,
  // and one for each candidate.
  const std::vector<std::string>& jobs() const { return jobs_; }

  // Returns a serialised MeasureJob, given the outcomes of jobs() in the same order. If the job for
  // the rules failed, it throws that error.
  std::string MeasureJobFor(const std::vector<protocol::Outcome>& built);
  // Stores the kernel's history, and a new record if the measurement has a new champion. Returns a
  // serialised RoundResult. Throws an invalid-input error if the measurement is malformed.
  std::string Conclude(schema::Measurement::Reader measured, const std::string& supplier,
                       WallTime now);

 private:
  using Built = Parsed<schema::BuiltCandidate>;

  void WriteHistory(schema::Measurement::Reader measured, schema::TuningHistory::Builder out) const;
  void KeepRecord(schema::Measurement::Reader measured, const std::string& supplier, WallTime now);
  void WriteSeeds(schema::RoundResult::Builder out) const;

  artifacts::Store& store_;
  TuningRecords& records_;
  std::string team_;
  std::string workload_;
  std::string target_;
  Digest kernel_;
  Digest history_key_;
  std::optional<Parsed<schema::TuningHistory>> history_;
  std::string record_;  // The schedule of the kernel's record when the round began, or empty.
  std::vector<std::string> jobs_;
  std::vector<Built> entrants_;  // The kernels to measure, with that of the rules first.
  size_t champion_ = 0;  // The entrant to beat: the record if it is among them, or else the rules.
  std::vector<Built> repeats_;       // Candidates with the same code as an entrant.
  std::vector<std::string> faults_;  // The internal errors of candidates that were not built.
};

}  // namespace kiln::coordinator
