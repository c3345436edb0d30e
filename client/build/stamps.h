#pragma once

// The stamps of --trust-mtime. Each says which files a bundle was made from, and how they stood.

#include <cstdint>
#include <filesystem>
#include <optional>
#include <set>
#include <string>
#include <unordered_map>
#include <vector>

#include "client/build/request.h"
#include "client/report/report.h"

namespace kiln::client {

// What a stamp keeps of the build that made its bundle.
struct EarlierBuild {
  std::vector<ModelResult> results;  // One for each target.
  std::set<std::string> input_names;
  std::set<std::string> dimension_names;
};

// In both functions, `requests` are all those of one bundle.
class Stamps {
 public:
  // `tuning` is the digest of the build's tuning records, or kNoTuning.
  Stamps(const BuildOptions& options, const std::string& tuning);

  // Returns the earlier build if it was asked for the same, and if every file that it read or wrote
  // has the size, the times and the inode that it had then. A damaged stamp counts as none.
  std::optional<EarlierBuild> Check(const std::vector<const Request*>& requests);

  // Writes the stamp of a bundle that has just been written. It writes none if a file had changed
  // so recently that another change might leave its times as they are.
  void Write(const std::vector<const Request*>& requests, const compiler::ModelFile& model,
             const std::vector<const ModelResult*>& results);

 private:
  std::string FingerprintOf(const std::vector<const Request*>& requests) const;

  std::filesystem::path shared_weights_;
  std::string settings_;
  std::unordered_map<std::string, uint64_t> seen_;  // The stamps of files that bundles share.
};

}  // namespace kiln::client
