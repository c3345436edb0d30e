#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string>

#include "artifacts/store.h"
#include "artifacts/tuning_set.h"
#include "protocol/message.h"

namespace kiln {

// A set that a build holds on to, whatever is tuned meanwhile.
struct NamedSet {
  explicit NamedSet(TuningSet records) : set(std::move(records)), digest(DigestOf(set.Bytes())) {}

  TuningSet set;
  Digest digest;
};

// The best schedule found for each kernel, which all teams share, and the sets that builds made of
// them. Records are never collected; sets are entries like any other.
class TuningRecords {
 public:
  using Record = Parsed<schema::TuningRecord>;

  explicit TuningRecords(Store& store) : store_(store) {}

  // By TunedKernelOf.
  const std::map<Digest, Record>& all();
  void Put(schema::TuningRecord::Reader record);
  // Removes those that the workers with one access key measured.
  void Purge(const std::string& supplier);

  // All, as a schema::TuningSet for another store.
  std::string Export();
  struct Merged {
    uint64_t taken = 0;
    bool ahead = false;  // This store has something that the other lacks.
  };
  Merged Merge(std::string_view exported, const std::string& supplier);

  // For a setting as in BuildSettings. Null for an empty set. Throws an invalid-input error if the
  // store lacks it.
  std::shared_ptr<const NamedSet> SetFor(const std::string& setting);
  // Returns the set's digest.
  Digest Keep(const TuningSet& set, const std::string& team);

 private:
  void Write(const Batch& batch);

  Store& store_;
  std::optional<std::map<Digest, Record>> all_;
  std::shared_ptr<const NamedSet> latest_;
};

}  // namespace kiln
