#include <algorithm>
#include <format>
#include <iostream>

#include "artifacts/temporary_folder.h"
#include "compiler/ir/graph_text.h"
#include "protocol/mapped_file.h"
#include "tools/cli/commands.h"
#include "tools/cli/terminal.h"

namespace kiln {
namespace {

// A bundle that is open, and whose file is gone already, so that Ctrl-C leaves nothing.
struct Compiled {
  int status = kSuccess;
  std::unique_ptr<Bundle> bundle;
  Graph grouped;  // Only with listings.
};

Compiled CompileOne(Request request, const CompileArguments& arguments, bool listings) {
  const TemporaryFolder folder;
  request.bundle = folder.path() / "checked.kiln";
  request.options.listings = listings;
  request.dump = listings ? folder.path() : "";
  Compiled compiled{StatusOf(CompileRequests({request}, arguments))};
  if (compiled.status != kSuccess) return compiled;
  compiled.bundle = std::make_unique<Bundle>(request.bundle);
  if (listings) compiled.grouped = ParseGraph(MappedFile(folder.path() / "model.graph").bytes());
  return compiled;
}

int CheckOne(const Request& request, const CompileArguments& arguments, const RunArguments& run) {
  Arrays inputs = ReadInputs(run);
  const Compiled compiled = CompileOne(request, arguments, false);
  if (compiled.status != kSuccess) return compiled.status;
  const ModelFile model(request.source, request.options.outputs);
  FillInputs(compiled.bundle->description().getProgram(), request.test, run.seed, inputs);
  Session session(*compiled.bundle, {.threads = run.threads, .guarded = true});
  const std::vector<TensorView>& actual = session.Run(ViewsOf(inputs));
  const std::vector<OutputCheck> checks =
      CheckOutputs(request, ReferenceOutputs(request, model, inputs), actual);
  for (const OutputCheck& check : checks) {
    std::cout << Printable(std::format(
        "{} {} for {}: output '{}' is off by {:.2g} of its largest value; the limit is {:g}\n",
        check.passed() ? "ok  " : "FAIL", request.name, request.target, check.name, check.error,
        check.tolerance));
  }
  if (std::ranges::all_of(checks, &OutputCheck::passed)) return kSuccess;
  if (const Compiled listed = CompileOne(request, arguments, true); listed.status == kSuccess) {
    const std::string group = FirstDifferingGroup(*listed.bundle, model, listed.grouped, inputs);
    std::cout << (group.empty() ? "Each group is right on its own. Rounding has built up, or a "
                                  "pass is wrong: try -O0 and --no-fuse."
                                : "The first to differ is " + Printable(group))
              << "\n";
  }
  return kModelFailed;
}

}  // namespace

int CheckCommand(CompileArguments compile, const RunArguments& run) {
  compile.reporting.quiet = true;
  int status = kSuccess;
  for (const Request& request : RequestsOf(compile)) {
    try {
      status = std::max(status, CheckOne(request, compile, run));
    } catch (const Error& error) {
      std::cerr << "kiln: " << Printable(error.In(request.source.string()).what()) << "\n";
      status = std::max<int>(status, kModelFailed);
    }
  }
  return status;
}

}  // namespace kiln
