#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string>

#include "artifacts/store/store.h"
#include "artifacts/store/tuning_set.h"
#include "base/message.h"

namespace kiln::coordinator {

// A set of tuning records with its digest. A build holds on to one, so that records made while it
// runs do not affect it.
struct NamedSet {
  explicit NamedSet(artifacts::TuningSet records)
      : set(std::move(records)), digest(DigestOf(set.Bytes())) {}

  artifacts::TuningSet set;
  Digest digest;
};

// The best schedule found for each kernel, which all teams share, and the sets of them that builds
// use. Records are never garbage collected, but sets are entries like any other.
class TuningRecords {
 public:
  using Record = Parsed<schema::TuningRecord>;

  explicit TuningRecords(artifacts::Store& store) : store_(store) {}

  // Returns every record, keyed by protocol::TunedKernelOf. They are read from the store on first
  // use.
  const std::map<Digest, Record>& all();
  // Adds a record, or replaces the one for the same kernel.
  void Put(schema::TuningRecord::Reader record);
  // Removes the records that came from `supplier`, which is the name of an access key.
  void Purge(const std::string& supplier);

  // Returns all the records, without their suppliers, as a serialised schema::TuningSet for another
  // store.
  std::string Export();
  struct Merged {
    uint64_t taken = 0;  // The number of records that were added or replaced.
    bool ahead = false;  // This store has a record that is missing or older in the other.
  };
  // Takes the records of another store's export that are missing or older here, and attributes them
  // to `supplier`.
  Merged Merge(std::string_view exported, const std::string& supplier);

  // Returns the set that `setting` names, as in BuildSettings: a digest, kNoTuning, or empty for
  // the latest. Returns null if the set has no records. Throws an invalid-input error if the store
  // has no set with that digest.
  std::shared_ptr<const NamedSet> SetFor(const std::string& setting);
  // Stores the set, unless the store has it already, and returns its digest.
  Digest Keep(const artifacts::TuningSet& set, const std::string& team);

 private:
  void Write(const artifacts::Batch& batch);

  artifacts::Store& store_;
  std::optional<std::map<Digest, Record>> all_;
  std::shared_ptr<const NamedSet> latest_;
};

}  // namespace kiln::coordinator
