#include "client/check/check_model.h"

#include <fcntl.h>

#include <memory>

#include "base/mapped_file.h"
#include "base/system.h"
#include "base/temporary_folder.h"
#include "client/build/open_model.h"
#include "client/check/judge.h"
#include "client/check/verdict.h"
#include "compiler/ir/graph_text.h"

namespace kiln::client {
namespace {

// A bundle that is open although its file has been removed, so that Ctrl-C leaves nothing behind.
struct CompiledModel {
  std::unique_ptr<runtime::Bundle> bundle;  // Null if the model did not compile.
  compiler::Graph grouped;                  // Empty unless it was compiled with listings.
  kj::AutoCloseFd file;                     // Child processes inherit it, to open the bundle too.
};

CompiledModel CompileOne(Request request, const CompileRequest& compile, bool listings) {
  const TemporaryFolder folder;
  request.bundle = folder.path() / "checked.kiln";
  request.options.listings = listings;
  request.dump = listings ? folder.path() : "";
  if (!compile(request)) return {};
  return {std::make_unique<runtime::Bundle>(request.bundle),
          listings ? compiler::ParseGraph(MappedFile(folder.path() / "model.graph").bytes())
                   : compiler::Graph(),
          kj::AutoCloseFd(open(request.bundle.c_str(), O_RDONLY))};
}

// Returns what `compare` makes of the model, which must still be the one that was compiled.
template <typename Compare>
auto WithSource(const Request& request, const runtime::Bundle& bundle, const Compare& compare) {
  const compiler::ModelFile model = OpenModel(request);
  RequireSource(model, Digest::FromBytes(bundle.layout().trailer.source()));
  decltype(compare(model)) result;
  model.BlamingChanges([&] { result = compare(model); });
  model.RequireUnchanged();
  return result;
}

}  // namespace

std::optional<std::vector<OutputCheck>> CheckModel(const Request& request,
                                                   const CompileRequest& compile,
                                                   const CheckOptions& options, Arrays& inputs,
                                                   ModelResult& result) {
  const CompiledModel compiled = CompileOne(request, compile, false);
  if (!compiled.bundle) return std::nullopt;
  FillInputs(compiled.bundle->description().getProgram(), request.test, options.seed, inputs);
  const int threads = options.threads > 0 ? options.threads : UsableCpus();
  runtime::Session session(*compiled.bundle, {.threads = threads, .guarded = true});
  const Judge::Outputs& actual = session.Run(ViewsOf(inputs));
  result.check.host = HostName();
  return WithSource(request, *compiled.bundle, [&](const compiler::ModelFile& model) {
    const auto reference = [&](const Arrays& given) {
      return ReferenceOutputs(request, model, given);
    };
    if (options.peer.is_wanted) {
      Judge judge(options.peer, request, model, *compiled.bundle, threads, result.peer);
      const TestCase test{.inputs = inputs};
      const auto checks = judge.Check({&test, 1}, {&actual, 1}, reference);
      judge.Time(Cat("/proc/self/fd/", compiled.file.get()), test, result.bench);
      KeepWorse(result.peer.check, result.check);
      if (checks) return *checks;
    }
    std::vector<OutputCheck> checks = CheckOutputs(request, reference(inputs), actual);
    AddToVerdict(checks, "", "reference", result.check);
    return checks;
  });
}

std::optional<std::string> LocateDifference(const Request& request, const CompileRequest& compile,
                                            const Arrays& inputs) {
  const CompiledModel compiled = CompileOne(request, compile, true);
  if (!compiled.bundle) return std::nullopt;
  return WithSource(request, *compiled.bundle, [&](const compiler::ModelFile& model) {
    return FirstDifferingGroup(*compiled.bundle, model, compiled.grouped, inputs);
  });
}

}  // namespace kiln::client
