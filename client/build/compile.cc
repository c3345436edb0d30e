#include "client/build/compile.h"

#include <algorithm>
#include <map>
#include <utility>

#include "client/build/open_model.h"
#include "client/build/stamps.h"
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

std::vector<std::filesystem::path> BundlesOf(const std::vector<Request>& requests) {
  std::vector<std::filesystem::path> bundles;
  bundles.reserve(requests.size());
  for (const Request& request : requests) bundles.push_back(request.bundle);
  return bundles;
}

class Compilation {
 public:
  Compilation(const std::vector<Request>& requests, const BuildOptions& options, Farm& farm,
              BuildObserver& observer)
      : requests_(requests),
        options_(options),
        farm_(farm),
        observer_(observer),
        collector_(farm, observer, ResultsFor(requests), BundlesOf(requests)) {}

  Report Run() {
    try {
      if (!options_.shared_weights.empty()) folder_.emplace(options_.shared_weights);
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
    std::shared_ptr<OpenedModel> model;
    std::string job;
    size_t files;  // At most this many descriptors are open for it.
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
    if (options_.trust_mtime && !stamps_) KeepUnchanged();
    for (bool writing = true; !collector_.complete() || writing; calls.clear()) {
      for (const Clock::time_point end = Clock::now() + kReadingTurn;
           HasRoom() && Clock::now() < end; ++next_) {
        if (collector_.Has(next_)) continue;
        if (Try(next_, [&] { Read(next_); })) Try(next_, [&] { calls[next_] = Add(next_); });
      }
      for (const auto& [index, call] : calls) Try(index, [&] { farm_.Await(call); });
      const Farm::Answer last =
          watch.CatchUp([&](schema::ModelResult::Reader result) { Collect(result); });
      collector_.NoteStatus(last->getProgress().getStatus());
      if (!pending_.empty()) farm_.NeedWorkers();

      writing = last->getProgress().getStatus().getRemoteWrites() > 0;
      const bool named = collector_.NameTuning(id_);
      if (!HasRoom() && (!collector_.complete() || writing)) farm_.AwaitNotification();
      writing |= named;
    }
  } catch (const protocol::UnknownBuild&) {
    farm_.Abandon();
  }

  std::vector<const Request*> RequestsWith(uint32_t index) const {
    std::vector<const Request*> requests;
    for (const uint32_t each : collector_.TargetsWith(index)) requests.push_back(&requests_[each]);
    return requests;
  }

  // New tuning records make every bundle stale, so this first waits to learn which the build has.
  void KeepUnchanged() {
    for (Watch watch(farm_, id_);; farm_.AwaitNotification()) {
      collector_.NoteStatus(watch.Next()->getProgress().getStatus());
      if (!collector_.tuning_available().empty()) break;
    }
    Stamps& stamps = stamps_.emplace(options_, collector_.tuning_available());
    for (uint32_t index = 0; options_.audit == 0 && index < requests_.size(); ++index) {
      const std::vector<uint32_t>& group = collector_.TargetsWith(index);
      farm_.CheckIn();
      std::optional<EarlierBuild> earlier;
      if (index == group[0]) earlier = stamps.Check(RequestsWith(index));
      if (!earlier) continue;
      shared_names_.Note(requests_[index], earlier->input_names, earlier->dimension_names);
      for (size_t i = 0; i < group.size(); ++i)
        collector_.Keep(group[i], std::move(earlier->results.at(i)));
    }
  }

  // A stamp only saves time, so a failure to write one fails nothing.
  void WriteStamp(uint32_t index, const compiler::ModelFile& model) {
    if (!stamps_ || !collector_.Has(index) || collector_.model(index).error) return;
    std::vector<const ModelResult*> results;
    for (const uint32_t each : collector_.TargetsWith(index))
      results.push_back(&collector_.model(each));
    if (const std::optional<Error> error =
            RefusalOf([&] { stamps_->Write(RequestsWith(index), model, results); });
        error && !std::exchange(has_warned_, true))
      observer_.Warned(error->what());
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
    const std::shared_ptr<OpenedModel> model = opener_.Open(requests_[index]);
    const compiler::ModelFile& file = model->file();
    const PendingModel& pending = pending_[index] = {
        model, PlanJobFor(requests_[index], file),
        static_cast<size_t>(std::ranges::count_if(
            file.Files(), [](const auto& each) { return !each.second->is_copy(); }))};
    if (pending_.size() <= kMaxDigestsAhead) model->digest();
    pending_bytes_ += pending.job.size();
    pending_files_ += pending.files;
    shared_names_.Note(requests_[index], file);
  }

  void Drop(uint32_t index) {
    const auto pending = pending_.extract(index);
    if (!pending) return;
    pending_bytes_ -= pending.mapped().job.size();
    pending_files_ -= pending.mapped().files;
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
    OpenedModel& opened = *pending_.at(index).model;
    const compiler::ModelFile& model = opened.file();
    if (result.hasFailure())
      collector_.model(index).unsupported_ops = UnsupportedOperatorsOf(model);
    const auto write = [&](schema::Manifest::Reader manifest, schema::WeightList::Reader) {
      const SourceDigest& digest = opened.digest();
      if (const auto next = pending_.upper_bound(index); next != pending_.end())
        next->second.model->digest();
      const auto check_in = [&] { farm_.CheckIn(); };
      ResultCollector::Written written;
      const auto source = [&] { return written.source = digest.Get(check_in); };
      model.BlamingChanges([&] {
        written.bundle =
            worker::Assemble(manifest, model.weights(), source, request.bundle, check_in,
                             folder_ ? &*folder_ : nullptr, options_.hashes_bundles);
      });
      return written;
    };
    if (!collector_.Take(id_, result, write, request.dump)) return;
    WriteStamp(index, model);
    Drop(index);
  }

  const std::vector<Request>& requests_;
  const BuildOptions& options_;
  Farm& farm_;
  BuildObserver& observer_;
  ResultCollector collector_;
  ModelOpener opener_;
  std::optional<artifacts::WeightFolder> folder_;
  std::optional<Stamps> stamps_;
  bool has_warned_ = false;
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
