#include <iostream>

#include "artifacts/atomic_file.h"
#include "compiler/onnx/op_table.h"
#include "tools/cli/commands.h"
#include "tools/cli/terminal.h"
#include "tools/client/explain.h"

namespace kiln {

int ExplainCommand(const CompileArguments& arguments, const std::filesystem::path& picture) {
  const std::vector<Request> requests = RequestsOf(arguments);
  if (requests.size() != 1) throw UsageError("explain takes one model and one target");
  try {
    const std::vector<ExplainedGroup> groups = Explain(requests[0]);
    if (!picture.empty()) WriteFile(picture, ExplanationSvg(groups));
    if (picture.empty()) std::cout << Printable(ExplanationText(groups));
  } catch (const Error& error) {
    throw error.In(requests[0].source.string());
  }
  return kSuccess;
}

int OpsCommand() {
  for (const OpRow& row : AllOps()) std::cout << row.name << "\n";
  return kSuccess;
}

}  // namespace kiln
