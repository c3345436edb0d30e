#include "client/build/compile.h"

#include <map>

#include "base/atomic_file.h"
#include "client/build/source_digest.h"
#include "client/rpc/watch.h"
#include "worker/jobs/assemble.h"

namespace kiln::client {
namespace {

using Clock = std::chrono::steady_clock;

// Pending models are limited, because each has its files mapped here and its graph in the
// coordinator's memory.
constexpr size_t kMaxPendingModels = 256;
constexpr size_t kMaxPendingBytes = size_t{64} << 20;
constexpr size_t kMaxPendingFiles = 512;
// A model's source is hashed while it compiles. That takes a thread, so it starts early only if at
// most this many models are pending.
constexpr size_t kMaxDigestsAhead = 2;
// How long to read models before turning to the bundles that are ready to be written.
constexpr std::chrono::milliseconds kReadingTurn(100);

std::vector<ModelResult> ResultsFor(const std::vector<Request>& requests) {
  std::vector<ModelResult> results;
  results.reserve(requests.size());
  for (const Request& request : requests) results.push_back(ResultFor(request));
  return results;
}

class Compilation {
 public:
  Compilation(const std::vector<Request>& requests, const BuildOptions& options, Farm& farm,
              BuildObserver& observer)
      : requests_(requests),
        options_(options),
        farm_(farm),
        collector_(farm, observer, ResultsFor(requests)) {}

  Report Run() {
    try {
      while (!collector_.complete()) RunOneBuild();
      farm_.Tell(About(id_, [](auto request) { request.setForget(); }));
    } catch (const Error& error) {
      collector_.FailTheRest(error);
    }
    Report report = collector_.TakeReport();
    report.unused_names = shared_names_.Unused();
    return report;
  }

 private:
  struct PendingModel {
    explicit PendingModel(const Request& request)
        : model(OpenModel(request)), job(PlanJobFor(request, model)) {}
    const SourceDigest& StartDigest() { return digest ? *digest : digest.emplace(model); }

    compiler::ModelFile model;
    std::string job;
    std::optional<SourceDigest> digest;
  };

  // Returns when every result has been delivered, or when the coordinator has been replaced by one
  // that does not know the build. The next call then sends the pending models again.
  void RunOneBuild() try {
    id_ = RandomName();
    farm_.Ask(About(id_, [&](auto request) {
      WriteSettings(options_, requests_.size(), false, request.initOpen());
    }));
    std::map<uint32_t, uint64_t> calls;
    for (const auto& [index, pending] : pending_) calls[index] = Add(index);
    Watch watch(farm_, id_);
    for (bool writing = false; !collector_.complete() || writing; calls.clear()) {
      for (const Clock::time_point end = Clock::now() + kReadingTurn;
           HasRoom() && Clock::now() < end; ++next_) {
        if (Try(next_, [&] { Read(next_); })) Try(next_, [&] { calls[next_] = Add(next_); });
      }
      for (const auto& [index, call] : calls) Try(index, [&] { farm_.Await(call); });
      const Farm::Answer last =
          watch.CatchUp([&](schema::ModelResult::Reader result) { Collect(result); });
      collector_.NoteStatus(last->getProgress().getStatus());

      writing = last->getProgress().getStatus().getRemoteWrites() > 0;
      const bool named = collector_.NameTuning(id_);
      if (!HasRoom() && (!collector_.complete() || writing)) farm_.AwaitNotification();
      writing |= named;
    }
  } catch (const protocol::UnknownBuild&) {
    farm_.Abandon();
  }

  bool HasRoom() const {
    return next_ < requests_.size() && pending_.size() < kMaxPendingModels &&
           pending_bytes_ < kMaxPendingBytes && pending_files_ < kMaxPendingFiles;
  }

  // Runs `work` for one model. If that throws an error of the model's own, it fails the model and
  // returns false.
  bool Try(uint32_t index, const std::function<void()>& work) {
    const std::optional<Error> error = ModelErrorOf(work);
    if (!error) return true;
    collector_.Fail(index, *error);
    Drop(index);
    return false;
  }

  void Read(uint32_t index) {
    farm_.CheckIn();
    PendingModel& pending = pending_.try_emplace(index, requests_[index]).first->second;
    if (pending_.size() <= kMaxDigestsAhead) pending.StartDigest();
    pending_bytes_ += pending.job.size();
    pending_files_ += pending.model.OpenFiles();
    shared_names_.Note(requests_[index], pending.model);
  }

  void Drop(uint32_t index) {
    const auto pending = pending_.extract(index);
    if (!pending) return;
    pending_bytes_ -= pending.mapped().job.size();
    pending_files_ -= pending.mapped().model.OpenFiles();
  }

  uint64_t Add(uint32_t index) {
    return farm_.Post(About(id_, [&](schema::BuildRequest::Builder request) {
      auto add = request.initAdd();
      add.setIndex(index);
      WriteLabel(requests_[index], {}, add.initLabel());
      add.setJob(AsData(pending_.at(index).job));
    }));
  }

  void Collect(schema::ModelResult::Reader result) {
    const uint32_t index = result.getIndex();
    if (!pending_.contains(index)) return;
    const Request& request = requests_[index];
    const compiler::ModelFile& model = pending_.at(index).model;
    if (result.hasFailure())
      collector_.model(index).unsupported_ops = UnsupportedOperatorsOf(model);
    const auto write = [&](schema::Manifest::Reader manifest, schema::WeightList::Reader) {
      for (const auto listing : manifest.getListings()) {
        if (!request.dump.empty())
          WriteFile(request.dump / std::filesystem::path(AsString(listing.getName())).filename(),
                    AsString(listing.getText()));
      }
      const SourceDigest& digest = pending_.at(index).StartDigest();
      const auto check_in = [&] { farm_.CheckIn(); };
      ResultCollector::Written written;
      const auto source = [&] { return written.source = digest.Get(check_in); };
      model.BlamingChanges([&] {
        written.bundle =
            worker::Assemble(manifest, model.weights(), source, request.bundle, check_in);
      });
      return written;
    };
    if (collector_.Take(id_, result, request.bundle, write)) Drop(index);
  }

  const std::vector<Request>& requests_;
  const BuildOptions& options_;
  Farm& farm_;
  ResultCollector collector_;
  std::string id_;
  uint32_t next_ = 0;
  std::map<uint32_t, PendingModel> pending_;
  size_t pending_bytes_ = 0;
  size_t pending_files_ = 0;
  SharedNames shared_names_;
};

}  // namespace

Report CompileAll(const std::vector<Request>& requests, const BuildOptions& options, Farm& farm,
                  BuildObserver& observer) {
  return Compilation(requests, options, farm, observer).Run();
}

}  // namespace kiln::client
