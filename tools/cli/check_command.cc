#include <algorithm>
#include <format>
#include <iostream>

#include "compiler/ir/graph_text.h"
#include "compiler/loop/target.h"
#include "protocol/mapped_file.h"
#include "tools/cli/commands.h"
#include "tools/cli/terminal.h"
#include "tools/client/temporary_folder.h"

namespace kiln {
namespace {

// Odd and above 1, so that it is mistaken for nothing else.
constexpr int64_t kOpenDimension = 3;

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

// The type that has as many bits as the operands of products keep.
ElementType RoundedTo(const Request& request) {
  if (request.options.precision == Precision::kBf16) return ElementType::kBFloat16;
  return request.options.precision == Precision::kTf32 && TargetNamed(request.target).is_gpu()
             ? ElementType::kFloat16
             : ElementType::kFloat32;
}

int CheckOne(const Request& request, const CompileArguments& arguments, const RunArguments& run) {
  Arrays inputs = ReadInputs(run);
  const Compiled compiled = CompileOne(request, arguments, false);
  if (compiled.status != kSuccess) return compiled.status;
  const ModelFile model(request.source, request.options.outputs);
  FillInputs(compiled.bundle->description().getProgram(), {}, kOpenDimension, run.seed, inputs);
  std::vector<OutputCheck> checks =
      CheckOutputs(*compiled.bundle, model, ShapesFor(request, model), inputs, run.threads);
  for (OutputCheck& check : checks) {
    check.tolerance = std::max(check.tolerance, ToleranceFor(RoundedTo(request)));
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
