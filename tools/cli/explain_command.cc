#include <iostream>

#include "artifacts/atomic_file.h"
#include "compiler/onnx/op_table.h"
#include "tools/cli/commands.h"
#include "tools/cli/terminal.h"
#include "tools/client/misses.h"
#include "tools/client/report_file.h"

namespace kiln {

namespace {

// A store that is not there has no records, and is not made for this.
TuningSet RecordsFor(const CompileArguments& arguments) {
  const std::string& setting = arguments.build.tuning;
  const FarmSettings farm = SettingsOf(arguments.farm);
  if (setting == kNoTuning ||
      (setting.empty() && !farm.store.empty() && !std::filesystem::exists(farm.store / "db")))
    return {};
  return TuningSet::From(
      AsView(Farm(farm).Ask(ToTuning([&](auto request) { request.setGet(setting); }))->getChunk()));
}

}  // namespace

int ExplainCommand(const CompileArguments& arguments, const std::filesystem::path& picture,
                   const std::filesystem::path& against) {
  const std::vector<Request> requests = RequestsOf(arguments);
  if (requests.size() != 1) throw UsageError("explain takes one model and one target");
  const Report old = against.empty() ? Report() : AsUsage([&] { return ReadReport(against); });
  try {
    std::vector<ExplainedGroup> groups = Explain(requests[0], RecordsFor(arguments));
    const int64_t misses = against.empty() ? 0 : ExplainMisses(requests[0], old, groups);
    if (!picture.empty()) WriteFile(picture, ExplanationSvg(groups));
    if (picture.empty()) std::cout << Printable(ExplanationText(groups));
    if (!against.empty()) std::cout << Counted(misses, "kernel") << " missed\n";
  } catch (const Error& error) {
    throw error.In(requests[0].source.string());
  }
  return kSuccess;
}

int OpsCommand(bool markdown) {
  if (markdown) {
    std::cout
        << "# Supported operators\n\n`kiln ops --markdown` writes this page from the importer's "
           "table. The inputs in the second column\n"
           "(counted from 0) decide a shape, an axis or an exponent, so a constant there is part "
           "of the\n"
           "compiled code and not a weight. [Models](models.md) has the forms that are refused.\n\n"
           "| operator | inputs that are baked in |\n|---|---|\n";
  }
  for (const OpRow& row : AllOps()) {
    std::vector<std::string> baked;
    for (size_t i = 0; i < row.roles.size(); ++i) {
      if (row.RoleOf(i) == Role::kKnown) baked.push_back(Cat(i));
      if (row.RoleOf(i) == Role::kKnownIfScalar)
        baked.push_back(Cat(i, " (if it has one element)"));
    }
    std::cout << (markdown ? Cat("| ", row.name, " | ", Join(baked), " |") : Cat(row.name)) << "\n";
  }
  return kSuccess;
}

}  // namespace kiln
