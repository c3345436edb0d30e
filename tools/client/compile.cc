#include "tools/client/compile.h"

#include <map>
#include <optional>
#include <set>

#include "artifacts/atomic_file.h"
#include "protocol/outcome.h"
#include "protocol/steps.h"
#include "tools/client/assemble.h"
#include "worker/identity.h"

namespace kiln {
namespace {

// Each model in flight has its files mapped and its plan in the coordinator's memory.
constexpr size_t kMostInFlight = 16;

class Compilation {
 public:
  Compilation(const std::vector<Request>& requests, LocalFarm& farm, CompileObserver& observer)
      : requests_(requests), farm_(farm), observer_(observer) {
    for (const Request& request : requests)
      report_.models.push_back({request.name, request.target});
  }

  Report Run() {
    try {
      while (next_ < requests_.size() || !flights_.empty()) {
        observer_.CheckIn();
        if (next_ < requests_.size() && flights_.size() < kMostInFlight &&
            (incarnation_ != 0 || flights_.empty())) {
          Open(next_++);
        } else if (const std::optional<std::string> bytes = farm_.Receive()) {
          Handle(*Parsed<schema::FromCoordinator>(*bytes));
        }
      }
    } catch (const Error& error) {
      for (const auto& [ticket, flight] : flights_) report_.models[ticket].error = error;
      for (; next_ < requests_.size(); ++next_) report_.models[next_].error = error;
    }
    report_.distinct_kernels = std::ssize(kernels_);
    for (const auto& [key, compiled] : kernels_) report_.compiled_kernels += compiled ? 1 : 0;
    for (const auto& [name, used] : shared_names_) {
      if (!used) report_.unused_names.push_back(name);
    }
    return std::move(report_);
  }

 private:
  struct Flight {
    explicit Flight(const Request& request) : model(request.source, request.options.outputs) {}
    ModelFile model;
    std::string job;
    size_t kernels_done = 0;
    size_t kernels_left = 0;
  };

  void NoteSharedNames(const InputShapes& shared, const ModelFile& model) {
    for (const auto& [name, shape] : shared.shapes)
      shared_names_[name] |= model.input_names().contains(name);
    for (const auto& [name, size] : shared.dimensions)
      shared_names_[name] |= model.dimension_names().contains(name);
  }

  void Open(uint64_t ticket) try {
    const Request& request = requests_[ticket];
    Flight& flight = flights_.try_emplace(ticket, request).first->second;
    NoteSharedNames(request.shared_shapes, flight.model);
    flight.job = PlanJobFor(flight.model.stripped(), ShapesFor(request, flight.model),
                            request.target, request.options);
    if (incarnation_ != 0) Submit(ticket);
  } catch (const Error& error) {
    Finish(ticket, error);
  }

  void Submit(uint64_t ticket) {
    Draft<schema::ToCoordinator> message;
    auto submit = message->initSubmit();
    submit.setTicket(ticket);
    submit.setCompiler(CompilerIdentity());
    submit.setJob(AsData(flights_.at(ticket).job));
    farm_.Send(message);
  }

  void Handle(schema::FromCoordinator::Reader message) {
    if (message.getIncarnation() != incarnation_) {
      incarnation_ = message.getIncarnation();
      for (const auto& [ticket, flight] : flights_) Submit(ticket);
    }
    if (message.isProgress()) NoteProgress(message.getProgress());
    if (message.isBuilt() && flights_.contains(message.getBuilt().getTicket())) {
      Land(message.getBuilt().getTicket(), ReadOutcome(message.getBuilt().getOutcome()));
    }
  }

  void NoteProgress(schema::FromCoordinator::Progress::Reader progress) {
    for (const auto kernel : progress.getDone())
      kernels_[Digest::FromBytes(AsView(kernel.getKey()))] |= kernel.getCompiled();
    const auto found = flights_.find(progress.getTicket());
    if (found == flights_.end()) return;
    found->second.kernels_done += progress.getDone().size();
    found->second.kernels_left = progress.getKernelsLeft();
    if (progress.getLog().size() > 0)
      observer_.Logged(requests_[found->first], AsString(progress.getLog()));
    ShowProgress();
  }

  void ShowProgress() {
    auto done = static_cast<double>(next_ - flights_.size());
    for (const auto& [ticket, flight] : flights_) {
      done += static_cast<double>(flight.kernels_done) /
              static_cast<double>(flight.kernels_done + flight.kernels_left + 1);
    }
    observer_.Progressed(done / static_cast<double>(requests_.size()), std::ssize(kernels_));
  }

  void Land(uint64_t ticket, const Outcome& outcome) try {
    if (const auto* error = std::get_if<Error>(&outcome)) return Finish(ticket, *error);
    const Request& request = requests_[ticket];
    const Parsed<schema::Manifest> manifest(std::get<std::string>(outcome));
    for (const auto listing : manifest->getListings()) {
      if (!request.dump.empty())
        WriteFile(request.dump / std::filesystem::path(AsString(listing.getName())).filename(),
                  AsString(listing.getText()));
    }
    ModelResult& result = report_.models[ticket];
    result.bundle_digest = Assemble(*manifest, flights_.at(ticket).model, request.bundle, [&] {
                             observer_.CheckIn();
                           }).Hex();
    result.bundle = request.bundle;
    ForEachLaunch(manifest->getBundle().getProgram().getSteps(),
                  [&](schema::Launch::Reader) { ++result.groups; });
    Finish(ticket, std::nullopt);
  } catch (const Error& error) {
    Finish(ticket, error);
  }

  void Finish(uint64_t ticket, const std::optional<Error>& error) {
    if (error) report_.models[ticket].error = error->In(requests_[ticket].source.string());
    if (error && flights_.contains(ticket)) {
      for (const auto& [op, nodes] : UnsupportedOperators(flights_.at(ticket).model.stripped()))
        report_.models[ticket].unsupported_ops.push_back(op);
    }
    flights_.erase(ticket);
    observer_.Finished(report_.models[ticket]);
    ShowProgress();
  }

  const std::vector<Request>& requests_;
  LocalFarm& farm_;
  CompileObserver& observer_;
  Report report_;
  size_t next_ = 0;
  // Of the coordinator. Nothing is submitted before it is known, so that its loss is noticed.
  uint64_t incarnation_ = 0;
  std::map<uint64_t, Flight> flights_;
  std::map<Digest, bool> kernels_;            // Whether each was compiled for this request.
  std::map<std::string, bool> shared_names_;  // Whether any model has each.
};

}  // namespace

Report CompileAll(const std::vector<Request>& requests, LocalFarm& farm,
                  CompileObserver& observer) {
  return Compilation(requests, farm, observer).Run();
}

}  // namespace kiln
