#include "tools/client/compile.h"

#include <map>

#include "artifacts/atomic_file.h"
#include "tools/client/source_digest.h"
#include "tools/client/watch.h"
#include "worker/assemble.h"

namespace kiln {
namespace {

using Clock = std::chrono::steady_clock;

// Each model in flight has its files mapped, and its graph in the coordinator's memory.
constexpr size_t kMostInFlight = 256;
constexpr size_t kMostBytesInFlight = size_t{64} << 20;
// A source's digest is taken while it compiles, on a thread that only a few models get.
constexpr size_t kMostDigestsAhead = 2;
// Reading models takes turns with writing bundles.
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
        delivery_(farm, observer, ResultsFor(requests)) {}

  Report Run() {
    try {
      while (!delivery_.complete()) RunOneBuild();
      farm_.Tell(About(id_, [](auto request) { request.setForget(); }));
    } catch (const Error& error) {
      delivery_.FailTheRest(error);
    }
    Report report = delivery_.TakeReport();
    report.unused_names = shared_names_.Unused();
    return report;
  }

 private:
  struct Flight {
    explicit Flight(const Request& request)
        : model(request.source, request.options.outputs), job(PlanJobFor(request, model)) {}
    const SourceDigest& StartDigest() { return digest ? *digest : digest.emplace(model); }

    ModelFile model;
    std::string job;
    std::optional<SourceDigest> digest;
  };

  // Until all is delivered, or the coordinator is replaced by one that knows nothing of it.
  void RunOneBuild() try {
    id_ = RandomName();
    farm_.Ask(About(id_, [&](auto request) {
      WriteSettings(options_, requests_.size(), false, request.initOpen());
    }));
    std::map<uint32_t, uint64_t> calls;
    for (const auto& [index, flight] : flights_) calls[index] = Add(index);
    Watch watch(farm_, id_);
    for (bool writing = false; !delivery_.complete() || writing; calls.clear()) {
      for (const Clock::time_point end = Clock::now() + kReadingTurn;
           HasRoom() && Clock::now() < end; ++next_) {
        if (Try(next_, [&] { Read(next_); })) Try(next_, [&] { calls[next_] = Add(next_); });
      }
      for (const auto& [index, call] : calls) Try(index, [&] { farm_.Await(call); });
      const Farm::Answer last =
          watch.CatchUp([&](schema::ModelResult::Reader result) { Land(result); });
      delivery_.NoteStatus(last->getProgress().getStatus());

      writing = last->getProgress().getStatus().getRemoteWrites() > 0;
      const bool named = delivery_.NameTuning(id_);
      if (!HasRoom() && (!delivery_.complete() || writing)) farm_.AwaitNews();
      writing |= named;
    }
  } catch (const UnknownBuild&) {
    farm_.Abandon();
  }

  bool HasRoom() const {
    return next_ < requests_.size() && flights_.size() < kMostInFlight &&
           bytes_in_flight_ < kMostBytesInFlight;
  }

  bool Try(uint32_t index, const std::function<void()>& work) {
    const std::optional<Error> error = ModelErrorOf(work);
    if (!error) return true;
    delivery_.Fail(index, *error);
    Drop(index);
    return false;
  }

  void Read(uint32_t index) {
    farm_.CheckIn();
    Flight& flight = flights_.try_emplace(index, requests_[index]).first->second;
    if (flights_.size() <= kMostDigestsAhead) flight.StartDigest();
    bytes_in_flight_ += flight.job.size();
    shared_names_.Note(requests_[index], flight.model);
  }

  void Drop(uint32_t index) {
    if (const auto flight = flights_.extract(index)) bytes_in_flight_ -= flight.mapped().job.size();
  }

  uint64_t Add(uint32_t index) {
    return farm_.Post(About(id_, [&](schema::BuildRequest::Builder request) {
      auto add = request.initAdd();
      add.setIndex(index);
      WriteLabel(requests_[index], {}, add.initLabel());
      add.setJob(AsData(flights_.at(index).job));
    }));
  }

  void Land(schema::ModelResult::Reader result) {
    const uint32_t index = result.getIndex();
    if (!flights_.contains(index)) return;
    const Request& request = requests_[index];
    const ModelFile& model = flights_.at(index).model;
    if (result.hasFailure()) delivery_.model(index).unsupported_ops = UnsupportedOperatorsOf(model);
    const auto write = [&](schema::Manifest::Reader manifest, schema::WeightList::Reader) {
      for (const auto listing : manifest.getListings()) {
        if (!request.dump.empty())
          WriteFile(request.dump / std::filesystem::path(AsString(listing.getName())).filename(),
                    AsString(listing.getText()));
      }
      const SourceDigest& digest = flights_.at(index).StartDigest();
      const auto check_in = [&] { farm_.CheckIn(); };
      const auto source = [&] { return digest.Get(check_in); };
      const Digest bundle = Assemble(manifest, model.weights(), source, request.bundle, check_in);
      return Delivery::Written{bundle, source()};
    };
    if (delivery_.Take(id_, result, request.bundle, write)) Drop(index);
  }

  const std::vector<Request>& requests_;
  const BuildOptions& options_;
  Farm& farm_;
  Delivery delivery_;
  std::string id_;
  uint32_t next_ = 0;
  std::map<uint32_t, Flight> flights_;
  size_t bytes_in_flight_ = 0;
  SharedNames shared_names_;
};

}  // namespace

Report CompileAll(const std::vector<Request>& requests, const BuildOptions& options, Farm& farm,
                  BuildObserver& observer) {
  return Compilation(requests, options, farm, observer).Run();
}

}  // namespace kiln
