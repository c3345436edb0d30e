#pragma once

#include <chrono>
#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <set>
#include <string>

#include "base/digest.h"
#include "client/build/request.h"
#include "client/report/report.h"
#include "client/rpc/farm.h"
#include "protocol/schema/jobs.capnp.h"

namespace kiln::client {

// Receives the events of a build, on the thread that waits for it.
class BuildObserver {
 public:
  virtual ~BuildObserver() = default;
  // `fraction` is how much of the whole build is done, from 0 to 1.
  virtual void Progressed(double /*fraction*/, size_t /*finished*/, size_t /*models*/) {}
  // Called when the build has been blocked for a while. It resumes once the cause is gone.
  virtual void Obstructed(const std::string& /*cause*/) {}
  // Called for a problem with the remote cache or with stamps. The build goes on regardless.
  virtual void Warned(const std::string& /*warning*/) {}
  // Called with what the pass manager printed for a model, if it printed anything.
  virtual void Logged(const ModelResult& /*model*/, const std::string& /*diagnostics*/) {}
  // Called once for each model, whether it succeeded or failed.
  virtual void Finished(const ModelResult& /*result*/) {}
};

// Turns the results of a build into files and a report.
class ResultCollector {
 public:
  // The digests of a bundle that has been written, and of its source.
  struct Written {
    std::optional<Digest> bundle;
    Digest source;
  };
  // Writes the bundle of a manifest. The weight list is empty unless the build is kept.
  using Writer = std::function<Written(schema::Manifest::Reader, schema::WeightList::Reader)>;

  // `bundles` has the path of each model's bundle, or an empty one to write none. Models with the
  // same path are the targets of a universal bundle, and succeed or fail together.
  ResultCollector(Farm& farm, BuildObserver& observer, std::vector<ModelResult> models,
                  std::vector<std::filesystem::path> bundles);

  ModelResult& model(uint32_t index) { return report_.models.at(index); }
  const std::filesystem::path& bundle(uint32_t index) const { return bundles_.at(index); }
  bool Has(uint32_t index) const { return delivered_.at(index); }
  bool complete() const { return count_ == delivered_.size(); }

  // Returns the models that have the same bundle as this one, including itself.
  const std::vector<uint32_t>& TargetsWith(uint32_t index) const { return *groups_.at(index); }

  // Fetches a model's artifact, and writes its reproducer after an internal error, or else its
  // bundle once all the targets of that have come. Returns false if the farm is building the model
  // again, so that another result will come. A model's error goes into the report; only the farm's
  // errors are thrown. The model's listings go into `dump`, unless that is empty.
  bool Take(const std::string& build, schema::ModelResult::Reader result, const Writer& write,
            const std::filesystem::path& dump = {});
  // Delivers the result of an earlier build, whose bundle is still right.
  void Keep(uint32_t index, ModelResult earlier);
  void Fail(uint32_t index, const Error& error);
  void FailTheRest(const Error& error);
  // Passes the build's progress, warning and obstacle on to the observer.
  void NoteStatus(schema::BuildStatus::Reader status);
  // Once every result has been delivered, asks the farm for the digest of the tuning records that
  // the models used, if they used any. Returns true if it asked in this call, in which case the
  // remote cache may have one more write pending.
  bool NameTuning(const std::string& build);

  // Returns the digest of the build's tuning records or kNoTuning, or nothing until that is
  // settled.
  const std::string& tuning_available() const { return tuning_available_; }

  Report TakeReport();

 private:
  void NoteKernels(schema::ModelResult::Reader result);
  void WriteIfComplete(uint32_t index, schema::WeightList::Reader weights, const Writer& write);
  void Finish(uint32_t index);

  Farm& farm_;
  BuildObserver& observer_;
  Report report_;
  std::vector<std::filesystem::path> bundles_;
  std::vector<std::shared_ptr<std::vector<uint32_t>>> groups_;
  std::map<uint32_t, Parsed<schema::Manifest>> manifests_;  // Those that wait for other targets.
  std::set<Digest> kept_tuning_;  // The sets of tuning records that kept bundles used.
  std::vector<bool> delivered_;
  size_t count_ = 0;
  double fraction_ = 0;
  std::map<Digest, bool> kernels_;  // Whether each was compiled for this build.
  std::set<Digest> audited_;
  std::string tuning_available_;
  std::string obstacle_;
  std::optional<std::chrono::steady_clock::time_point> obstacle_due_;
};

// Returns a result in which only the fields that come from the request are filled in.
ModelResult ResultFor(const Request& request);

// Runs `work` for one model, and returns the error that it threw, or nothing if it succeeded. The
// farm's errors, which are the transient ones and UnknownBuild, are rethrown.
std::optional<Error> ModelErrorOf(const std::function<void()>& work);

}  // namespace kiln::client
