#pragma once

#include <optional>
#include <string>
#include <vector>

#include "coordinator/job.h"
#include "coordinator/tuning_records.h"
#include "protocol/outcome.h"

namespace kiln {

// Some candidates for one kernel, on their way to a measurement beside the rules and the record.
// Only what workers have built and measured becomes a record: a client just says what to try.
class TuningRound {
 public:
  // Throws an invalid-input error for a request past a limit.
  TuningRound(schema::TuningRequest::Round::Reader request, std::string team, Store& store,
              TuningRecords& records);

  const std::string& target() const { return target_; }
  // CandidateJobs: for the rules, for the record if there is one, and for each candidate.
  const std::vector<std::string>& jobs() const { return jobs_; }

  // Given the outcomes of those. Throws if the rules failed.
  std::string MeasureJobFor(const std::vector<Outcome>& built);
  // Writes the history, and a record if there is a new champion. Returns a RoundResult.
  std::string Conclude(schema::Measurement::Reader measured, const std::string& supplier,
                       WallTime now);

 private:
  using Built = Parsed<schema::BuiltCandidate>;

  void WriteHistory(schema::Measurement::Reader measured, schema::TuningHistory::Builder out) const;
  void KeepRecord(schema::Measurement::Reader measured, const std::string& supplier, WallTime now);
  void WriteSeeds(schema::RoundResult::Builder out) const;

  Store& store_;
  TuningRecords& records_;
  std::string team_;
  std::string workload_;
  std::string target_;
  Digest kernel_;
  Digest history_key_;
  std::optional<Parsed<schema::TuningHistory>> history_;
  std::string record_;  // Its schedule, or empty.
  std::vector<std::string> jobs_;
  std::vector<Built> entrants_;
  size_t champion_ = 0;
  std::vector<Built> repeats_;  // With the code of an entrant.
};

}  // namespace kiln
