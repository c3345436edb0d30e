// The commands about a build that the farm keeps, apart from `wait`.

#include <sys/resource.h>

#include <format>
#include <iostream>

#include "artifacts/atomic_file.h"
#include "coordinator/status_json.h"
#include "tools/cli/commands.h"
#include "tools/cli/records.h"
#include "tools/cli/terminal.h"
#include "tools/client/submit.h"
#include "tools/client/watch.h"
#include "worker/identity.h"
#include "worker/jobs.h"

namespace kiln {
namespace {

using Json = nlohmann::ordered_json;

Json BuildWithFailuresJson(Farm& farm, const std::string& id) {
  std::map<uint32_t, Json> failures;
  const Farm::Answer last = Watch(farm, id).CatchUp([&](schema::ModelResult::Reader result) {
    if (!result.hasFailure()) return;
    failures[result.getIndex()] = {{"name", AsString(result.getLabel().getName())},
                                   {"target", AsString(result.getLabel().getTarget())},
                                   {"error", AsString(result.getFailure().getMessage())}};
  });
  Json build = BuildJson(last->getProgress().getStatus());
  Json& list = build["failures"] = Json::array();
  for (const auto& [index, failure] : failures) list.push_back(failure);
  return build;
}

void PrintBuilds(const Json& builds) {
  PrintRecords(
      builds,
      {"id", "team", "state", "priority", "models", "succeeded", "failed", "created", "kept_until"},
      "no builds");
  for (const Json& build : builds) {
    const std::string obstacle = build["obstacle"];
    if (!obstacle.empty())
      std::cout << Printable(Cat(build["id"].get<std::string>(), " is waiting: ", obstacle))
                << "\n";
  }
}

Submitted SubmitTo(Farm& farm, std::vector<Request> requests, const CompileArguments& arguments,
                   const std::string& only_failed) {
  if (requests.empty()) return SubmitFailuresAgain(only_failed, arguments.build, farm);
  if (!only_failed.empty()) requests = OnlyFailed(std::move(requests), only_failed, farm);
  ProgressLine line;
  return Submit(requests, arguments.build, farm, [&](size_t sent) {
    if (!arguments.reporting.quiet)
      line.Show(static_cast<double>(sent) / static_cast<double>(requests.size()),
                Cat(sent, "/", requests.size(), " models sent"));
  });
}

}  // namespace

int SubmitCommand(const CompileArguments& arguments, const std::string& only_failed) {
  const Overrides& overrides = arguments.overrides;
  if (arguments.inputs.empty() && only_failed.empty())
    throw UsageError("give an INPUT, or --only-failed");
  if (arguments.inputs.empty() &&
      (!overrides.targets.empty() || !overrides.shapes.shapes.empty() ||
       !overrides.shapes.dimensions.empty() || overrides.choices != Choices()))
    throw UsageError(
        "to change the targets, shapes or options of the failed models, give the INPUT too");
  std::vector<Request> requests =
      arguments.inputs.empty() ? std::vector<Request>() : RequestsOf(arguments);
  const DeferredInterrupts deferred;
  Farm farm(SettingsOf(arguments.farm));
  const Submitted submitted = SubmitTo(farm, std::move(requests), arguments, only_failed);
  std::cout << submitted.id << "\n" << std::flush;
  for (const Error& error : submitted.unreadable)
    std::cerr << "kiln: warning: " << Printable(error.what()) << "\n";
  WarnOfUnusedNames(submitted.unused_names);
  if (arguments.reporting.quiet) return kSuccess;
  std::cerr << Counted(static_cast<int64_t>(submitted.models), "model") << " submitted; "
            << SizeText(submitted.bytes_sent) << " of " << SizeText(submitted.weight_bytes)
            << " of weights sent\n";
  const std::string obstacle =
      AsString(Watch(farm, submitted.id).Next()->getProgress().getStatus().getObstacle());
  if (!obstacle.empty()) std::cerr << "kiln: the build is waiting: " << Printable(obstacle) << "\n";
  return kSuccess;
}

int StatusCommand(const FarmArguments& arguments, const std::string& id, bool json) {
  Farm farm(SettingsOf(arguments));
  const Json status =
      id.empty() ? OverviewJson(farm.Ask([](auto call) { call.setOverview(); })->getOverview())
                 : BuildWithFailuresJson(farm, id);
  if (json) {
    PrintJson(status);
    return kSuccess;
  }
  PrintBuilds(id.empty() ? status["builds"] : Json::array({status}));
  std::cout << "\n";
  if (id.empty()) {
    PrintRecords(status["workers"],
                 {"host", "workers", "busy", "hardware", "compiler", "runs", "targets"},
                 "no workers");
  } else {
    PrintRecords(status["failures"], {"name", "target", "error"}, "no failures");
  }
  return kSuccess;
}

int CancelCommand(const FarmArguments& arguments, const std::string& id, bool forget) {
  Farm(SettingsOf(arguments)).Ask(About(id, [&](auto request) {
    forget ? request.setForget() : request.setCancel();
  }));
  return kSuccess;
}

int TraceCommand(const FarmArguments& arguments, const std::string& id,
                 const std::filesystem::path& file) {
  Farm farm(SettingsOf(arguments));
  Trace trace;
  Watch(farm, id).CatchUp([&](schema::ModelResult::Reader result) { trace.Add(result); });
  WriteFile(file, trace.Json());
  return kSuccess;
}

int ReplayCommand(const std::filesystem::path& file) try {
  const Parsed<schema::Reproducer> job(MappedFile(file).bytes());
  Require(job->getVersion() == schema::Reproducer::FORMAT_VERSION,
          "it is no reproducer of version ", schema::Reproducer::FORMAT_VERSION);
  std::cerr << Printable(Cat("a ", NameOf(job->getKind()),
                             " job, of which the farm said: ", AsString(job->getFailure()), "\n"));
  if (AsString(job->getCompiler()) != CompilerIdentity())
    std::cerr << Printable(Cat("kiln: warning: it ran on the compiler ",
                               AsString(job->getCompiler()), ", and this is ", CompilerIdentity(),
                               "\n"));
  const auto start = std::chrono::steady_clock::now();
  const Outcome outcome = RunJob(job->getKind(), AsView(job->getInput()));
  if (const auto* error = std::get_if<Error>(&outcome)) throw *error;
  rusage usage{};
  getrusage(RUSAGE_SELF, &usage);
  std::cerr << std::format("here it succeeded, in {:.2f} s and {}\n",
                           Seconds(std::chrono::steady_clock::now() - start).count(),
                           SizeText(usage.ru_maxrss * 1024));
  return kSuccess;
} catch (...) {
  throw CurrentError().In(file.string());
}

}  // namespace kiln
