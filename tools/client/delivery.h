#pragma once

#include <chrono>
#include <filesystem>
#include <functional>
#include <map>
#include <set>
#include <string>

#include "artifacts/digest.h"
#include "protocol/jobs.capnp.h"
#include "tools/client/farm.h"
#include "tools/client/report.h"
#include "tools/client/request.h"

namespace kiln {

// Called on the thread that waits for a build.
class BuildObserver {
 public:
  virtual ~BuildObserver() = default;
  // `fraction` is of the whole build.
  virtual void Progressed(double /*fraction*/, size_t /*finished*/, size_t /*models*/) {}
  // The build has been unable to go on for a while. It does when the cause is gone.
  virtual void Obstructed(const std::string& /*cause*/) {}
  // The remote cache is in trouble, and the build goes on without it. It comes once at most.
  virtual void Warned(const std::string& /*warning*/) {}
  virtual void Logged(const ModelResult& /*model*/, const std::string& /*diagnostics*/) {}
  virtual void Finished(const ModelResult& /*result*/) {}
};

// Turns the results of a build into files and a report.
class Delivery {
 public:
  struct Written {
    Digest bundle;
    Digest source;
  };
  // Writes a bundle.
  using Writer = std::function<Written(schema::Manifest::Reader, schema::WeightList::Reader)>;

  Delivery(Farm& farm, BuildObserver& observer, std::vector<ModelResult> models);

  ModelResult& model(uint32_t index) { return report_.models.at(index); }
  bool Has(uint32_t index) const { return delivered_.at(index); }
  bool complete() const { return count_ == delivered_.size(); }

  // Returns false if the model is being built again. With no `bundle`, nothing is written. Throws
  // only for a failure of the farm.
  bool Take(const std::string& build, schema::ModelResult::Reader result,
            const std::filesystem::path& bundle, const Writer& write);
  void Fail(uint32_t index, const Error& error);
  void FailTheRest(const Error& error);
  void NoteStatus(schema::BuildStatus::Reader status);
  // Once all is delivered, has the farm name the tuning records that were used. Returns whether it
  // did so now, which may have given the remote cache something to write.
  bool NameTuning(const std::string& build);

  Report TakeReport();

 private:
  void NoteKernels(schema::ModelResult::Reader result);
  void Finish(uint32_t index);

  Farm& farm_;
  BuildObserver& observer_;
  Report report_;
  std::vector<bool> delivered_;
  size_t count_ = 0;
  double fraction_ = 0;
  std::map<Digest, bool> kernels_;  // Whether each was compiled for this build.
  std::set<Digest> audited_;
  std::string tuning_available_;
  std::string obstacle_;
  std::optional<std::chrono::steady_clock::time_point> obstacle_due_;
};

// A result with only what the request says.
ModelResult ResultFor(const Request& request);

// Runs `work` for one model, and returns its error, unless that is the farm's.
std::optional<Error> ModelErrorOf(const std::function<void()>& work);

}  // namespace kiln
