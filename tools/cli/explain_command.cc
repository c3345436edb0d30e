#include <iostream>

#include "base/atomic_file.h"
#include "client/build/misses.h"
#include "client/local/capabilities.h"
#include "client/report/report_file.h"
#include "tools/cli/commands.h"
#include "tools/cli/terminal.h"

namespace kiln::cli {

namespace {

// Returns the tuning records that a build would get. A local store that does not exist has none,
// and is not created just to ask it.
artifacts::TuningSet RecordsFor(const CompileArguments& arguments) {
  const std::string& setting = arguments.build.tuning;
  const client::FarmSettings settings = OfCache(arguments.farm);
  if (setting == protocol::kNoTuning ||
      (setting.empty() && !settings.store.empty() && !client::HasStore(settings.store)))
    return {};
  client::Farm farm = client::Connect(settings);
  return client::FetchTuningSet(setting, farm);
}

}  // namespace

int ExplainCommand(const CompileArguments& arguments, const std::filesystem::path& picture,
                   const std::filesystem::path& against) {
  const std::vector<client::Request> requests = RequestsOf(arguments);
  if (requests.size() != 1) throw UsageError("explain takes one model and one target");
  const client::Report old =
      against.empty() ? client::Report() : AsUsage([&] { return client::ReadReport(against); });
  try {
    std::vector<client::ExplainedGroup> groups =
        client::Explain(requests[0], RecordsFor(arguments));
    const int64_t misses = against.empty() ? 0 : client::ExplainMisses(requests[0], old, groups);
    if (!picture.empty()) WriteFile(picture, client::ExplanationSvg(groups));
    if (picture.empty()) std::cout << Printable(client::ExplanationText(groups));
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
  for (const client::SupportedOperator& op : client::SupportedOperators())
    std::cout << (markdown ? Cat("| ", op.name, " | ", Join(op.baked_inputs), " |") : op.name)
              << "\n";
  return kSuccess;
}

}  // namespace kiln::cli
