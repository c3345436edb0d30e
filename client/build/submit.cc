#include "client/build/submit.h"

#include <map>
#include <set>

#include "client/build/open_model.h"
#include "client/build/result_collector.h"
#include "client/build/upload_weights.h"
#include "client/rpc/watch.h"
#include "protocol/schema/outcome.h"

namespace kiln::client {
namespace {

// Opens a build, adds its models and commits it. A coordinator that restarts forgets a build that
// was not committed, so this then starts over; the chunks that were uploaded need not be sent
// again.
Submitted CommittedBuild(size_t size, const BuildOptions& options, Farm& farm,
                         const std::function<void(Submitted&)>& add_models) {
  for (uint64_t sent = 0;; farm.Abandon()) {
    Submitted submitted{.id = RandomName(), .models = size, .bytes_sent = sent};
    try {
      farm.Ask(About(submitted.id, [&](auto request) {
        WriteSettings(options, size, true, request.initOpen());
      }));
      add_models(submitted);
      farm.Ask(About(submitted.id, [](auto request) { request.setCommit(); }));
      return submitted;
    } catch (...) {
      farm.Tell(About(submitted.id, [](auto request) { request.setForget(); }));
      try {
        throw;
      } catch (const protocol::UnknownBuild& unknown) {
        if (unknown.id() != submitted.id) throw;
        sent = submitted.bytes_sent;
      }
    }
  }
}

void AddModel(const Request& request, uint32_t index, Farm& farm, Submitted& submitted,
              SharedNames& shared_names, ModelOpener& opener) {
  const auto add = [&](const std::vector<std::string>& unsupported, const auto& fill) {
    farm.Ask(About(submitted.id, [&](schema::BuildRequest::Builder call) {
      call.initAdd().setIndex(index);
      WriteLabel(request, unsupported, call.getAdd().initLabel());
      fill(call.getAdd());
    }));
  };
  const std::optional<Error> error = ModelErrorOf([&] {
    const std::shared_ptr<OpenedModel> opened = opener.Open(request);
    const compiler::ModelFile& model = opened->file();
    shared_names.Note(request, model);
    const std::string job = PlanJobFor(request, model);
    const SourceDigest& digest = opened->digest();
    UploadedWeights uploaded;
    model.BlamingChanges([&] { uploaded = UploadWeights(model.weights(), farm, submitted.id); });
    submitted.weight_bytes += uploaded.bytes;
    submitted.bytes_sent += uploaded.sent;
    add(UnsupportedOperatorsOf(model), [&](auto out) {
      out.setWeights(*Parsed<schema::WeightList>(uploaded.list));
      out.setJob(AsData(job));
      out.getLabel().setSourceDigest(AsData(digest.Get([&] { farm.CheckIn(); }).view()));
    });
  });
  if (!error) return;
  submitted.unreadable.push_back(error->In(request.source.string()));
  add({}, [&](auto out) { protocol::WriteFailure(*error, out.initFailure()); });
}

// Returns the name and the target of each failed model, by its index in the build. A failure of one
// target of a universal bundle is one of all.
std::map<uint32_t, std::pair<std::string, std::string>> FailuresOf(const std::string& id,
                                                                   Farm& farm) {
  std::map<uint32_t, std::pair<std::string, std::string>> failures;
  std::map<uint32_t, std::string> bundles;
  std::set<std::string> failed;
  const Farm::Answer last = Watch(farm, id).CatchUp([&](schema::ModelResult::Reader result) {
    const auto label = result.getLabel();
    failures[result.getIndex()] = {AsString(label.getName()), AsString(label.getTarget())};
    bundles[result.getIndex()] = AsString(label.getBundle());
    if (result.hasFailure()) failed.insert(bundles[result.getIndex()]);
  });
  std::erase_if(failures,
                [&](const auto& entry) { return !failed.contains(bundles[entry.first]); });
  const auto state = last->getProgress().getStatus().getState();
  Require(state >= schema::BuildStatus::State::FINISHED, "the build ", id, " is still ",
          protocol::NameOf(state), "; wait for it, or cancel it");
  Require(!failures.empty(), "no model of the build ", id, " failed");
  return failures;
}

}  // namespace

Submitted Submit(const std::vector<Request>& requests, const BuildOptions& options, Farm& farm,
                 const std::function<void(size_t)>& progressed) {
  return CommittedBuild(requests.size(), options, farm, [&](Submitted& submitted) {
    SharedNames shared_names;
    ModelOpener opener;
    for (uint32_t index = 0; index < requests.size(); ++index) {
      progressed(index);
      AddModel(requests[index], index, farm, submitted, shared_names, opener);
    }
    submitted.unused_names = shared_names.Unused();
  });
}

Submitted SubmitFailuresAgain(const std::string& id, const BuildOptions& options, Farm& farm) {
  const auto failures = FailuresOf(id, farm);
  return CommittedBuild(failures.size(), options, farm, [&](Submitted& submitted) {
    for (uint32_t index = 0; const auto& failure : failures) {
      farm.Ask(About(submitted.id, [&](schema::BuildRequest::Builder request) {
        auto again = request.initAgain();
        again.setIndex(index++);
        again.setBuild(id);
        again.setModel(failure.first);
      }));
    }
  });
}

std::vector<Request> OnlyFailed(std::vector<Request> requests, const std::string& id, Farm& farm) {
  std::set<std::pair<std::string, std::string>> failed;
  for (const auto& [index, model] : FailuresOf(id, farm)) failed.insert(model);
  std::erase_if(requests, [&](const Request& request) {
    return !failed.contains({request.name, request.target});
  });
  Require(!requests.empty(), "none of these models failed in the build ", id,
          "; give the inputs and the targets that it was given");
  return requests;
}

}  // namespace kiln::client
