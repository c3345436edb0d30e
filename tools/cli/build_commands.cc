// `kiln submit`, `status`, `cancel`, `trace` and `replay`.

#include <sys/resource.h>

#include <format>
#include <iostream>

#include "base/atomic_file.h"
#include "client/build/replay.h"
#include "client/build/status.h"
#include "client/build/submit.h"
#include "client/local/capabilities.h"
#include "tools/cli/commands.h"
#include "tools/cli/records.h"
#include "tools/cli/terminal.h"

namespace kiln::cli {
namespace {

using client::Connect;
using client::Farm;
using client::Request;

using Json = nlohmann::ordered_json;

void PrintBuilds(const Json& builds) {
  PrintRecords(builds,
               {"id", "team", "state", "priority", "models", "succeeded", "failed", "created",
                "kept_until", "by"},
               "no builds");
  for (const Json& build : builds) {
    const std::string obstacle = build[build["obstacle"] == "" ? "waiting" : "obstacle"];
    if (!obstacle.empty())
      std::cout << Printable(Cat(build["id"].get<std::string>(), " is waiting: ", obstacle))
                << "\n";
  }
}

void PrintTroubles(const Json& status) {
  for (const Json& host : status["failing_hosts"]) {
    const bool quarantined = host["quarantine"] != "";
    std::cout << Printable(
                     Cat(host["host"].get<std::string>(),
                         quarantined
                             ? Cat(" is quarantined for ", host["quarantine_seconds_left"], " s: ")
                             : Cat(" has failed ", host["tries_failed"],
                                   " of its tries; of the last, "),
                         host[quarantined ? "quarantine" : "last_failure"].get<std::string>()))
              << "\n";
  }
  for (const Json& trouble : status["troubles"])
    std::cout << Printable(trouble.get<std::string>()) << "\n";
}

client::Submitted SubmitTo(Farm& farm, std::vector<Request> requests,
                           const CompileArguments& arguments, const std::string& only_failed) {
  if (requests.empty()) return client::SubmitFailuresAgain(only_failed, arguments.build, farm);
  if (!only_failed.empty()) requests = client::OnlyFailed(std::move(requests), only_failed, farm);
  ProgressLine line;
  return client::Submit(requests, arguments.build, farm, [&](size_t sent) {
    if (!arguments.reporting.quiet)
      line.Show(static_cast<double>(sent) / static_cast<double>(requests.size()),
                Cat(sent, "/", requests.size(), " models sent"));
  });
}

}  // namespace

int SubmitCommand(const CompileArguments& arguments, const std::string& only_failed) {
  const client::Overrides& overrides = arguments.overrides;
  if (arguments.inputs.empty() && only_failed.empty())
    throw UsageError("give an INPUT, or --only-failed");
  if (arguments.inputs.empty() &&
      (!overrides.targets.empty() || !overrides.shapes.shapes.empty() ||
       !overrides.shapes.dimensions.empty() || overrides.choices != client::Choices()))
    throw UsageError(
        "to change the targets, shapes or options of the failed models, give the INPUT too");
  std::vector<Request> requests =
      arguments.inputs.empty() ? std::vector<Request>() : RequestsOf(arguments);
  const DeferredInterrupts deferred;
  Farm farm =
      Connect(only_failed.empty() ? SettingsOf(arguments.farm) : OfExistingStore(arguments.farm));
  const client::Submitted submitted = SubmitTo(farm, std::move(requests), arguments, only_failed);
  std::cout << submitted.id << "\n" << std::flush;
  if (!std::cout)
    std::cerr << "kiln: the build was submitted, and its id is " << submitted.id << "\n";
  for (const Error& error : submitted.unreadable)
    std::cerr << "kiln: warning: " << Printable(error.what()) << "\n";
  WarnOfUnusedNames(submitted.unused_names);
  if (arguments.reporting.quiet) return kSuccess;
  std::cerr << Counted(static_cast<int64_t>(submitted.models), "model") << " submitted; "
            << SizeText(submitted.bytes_sent) << " of " << SizeText(submitted.weight_bytes)
            << " of weights sent\n";
  const std::string obstacle = client::ObstacleOf(submitted.id, farm);
  if (!obstacle.empty()) std::cerr << "kiln: the build is waiting: " << Printable(obstacle) << "\n";
  return kSuccess;
}

int StatusCommand(const FarmArguments& arguments, const std::string& id, bool json) {
  Farm farm = Connect(OfExistingStore(arguments));
  const Json status = id.empty() ? client::StatusOfFarm(farm) : client::StatusOfBuild(id, farm);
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
    PrintTroubles(status);
  } else {
    PrintRecords(status["failures"], {"name", "target", "error"}, "no failures");
  }
  return kSuccess;
}

int CancelCommand(const FarmArguments& arguments, const std::string& id, bool forget) {
  Farm farm = Connect(OfExistingStore(arguments));
  forget ? client::ForgetBuild(id, farm) : client::CancelBuild(id, farm);
  return kSuccess;
}

int TraceCommand(const FarmArguments& arguments, const std::string& id,
                 const std::filesystem::path& file) {
  Farm farm = Connect(OfExistingStore(arguments));
  WriteFile(file, client::TraceOf(id, farm).Json());
  return kSuccess;
}

int ReplayCommand(const std::filesystem::path& file) try {
  const client::FailedJob job = client::ReadReproducer(file);
  std::cerr << Printable(
      Cat("a ", protocol::NameOf(job.kind), " job, of which the farm said: ", job.failure, "\n"));
  if (job.compiler != client::OwnCompiler())
    std::cerr << Printable(Cat("kiln: warning: it ran on the compiler ", job.compiler,
                               ", and this is ", client::OwnCompiler(), "\n"));
  const auto start = std::chrono::steady_clock::now();
  client::Replay(job);
  rusage usage{};
  getrusage(RUSAGE_SELF, &usage);
  std::cerr << std::format("here it succeeded, in {:.2f} s and {}\n",
                           client::Seconds(std::chrono::steady_clock::now() - start).count(),
                           SizeText(usage.ru_maxrss * 1024));
  return kSuccess;
} catch (...) {
  throw CurrentError().In(file.string());
}

}  // namespace kiln::cli
