#include "client/report/inspect.h"

#include <algorithm>
#include <sstream>

#include "base/digest.h"
#include "base/message.h"
#include "protocol/bundle/describe.h"
#include "protocol/schema/wire.h"
#include "runtime/bundle.h"

namespace kiln::client {

namespace {

// Returns the start of a text's first line. A property may hold a whole alphabet.
std::string Shortened(capnp::Text::Reader given) {
  constexpr size_t kLongest = 80;
  std::string text = AsString(given);
  size_t end = std::min({text.find('\n'), text.size(), kLongest});
  if (end == text.size()) return text;
  while (end > 0 && (static_cast<unsigned char>(text[end]) & 0xC0) == 0x80) --end;
  return Cat(text.substr(0, end), "... (", text.size(), " bytes)");
}

}  // namespace

std::string InspectBundle(const std::filesystem::path& path, const protocol::TrustedKeys& trusted) {
  const runtime::Bundle bundle(path, true, trusted);
  const std::string_view signature_block = bundle.layout().signature_block;
  const schema::Bundle::Reader description = bundle.description();
  const schema::Program::Reader program = description.getProgram();
  std::ostringstream out;
  out << "format    " << bundle.header().version << "\ntarget    "
      << AsString(description.getTarget().getName()) << "\ncompiler  "
      << AsString(description.getCompiler()) << "\noptions   " << AsString(description.getOptions())
      << "\ntuning    "
      << (description.hasTuning() ? Digest::FromBytes(AsView(description.getTuning())).Hex()
                                  : protocol::kNoTuning)
      << "\nsource    " << Digest::FromBytes(bundle.layout().trailer.source()).Hex()
      << "\nsigner    "
      << (signature_block.empty() ? "none"
                                  : protocol::SignerOf(signature_block) +
                                        (trusted.keys.empty() ? ", not verified" : ", verified"))
      << "\n";
  for (const auto port : program.getInputs())
    out << "input     " << protocol::DescribePort(program, port) << "\n";
  for (const auto port : program.getOutputs())
    out << "output    " << protocol::DescribePort(program, port) << "\n";
  for (const auto state : program.getStates())
    out << "state     " << protocol::DescribeState(program, state) << "\n";
  if (!bundle.metadata().empty()) {
    const Parsed<schema::Metadata> metadata(bundle.metadata());
    if (metadata->getProducerName().size() > 0)
      out << "producer  " << Shortened(metadata->getProducerName()) << "\n";
    for (const auto property : metadata->getProperties())
      out << "metadata  " << Shortened(property.getKey()) << " = " << Shortened(property.getValue())
          << "\n";
  }
  out << "code      " << bundle.header().code_bytes << " bytes in "
      << Counted(description.getKernels().size(), "kernel") << "\nweights   "
      << bundle.header().weight_bytes << " bytes\nmemory    " << Counted(program.getSlots(), "slot")
      << "\n\nkernels\n";
  for (const auto kernel : description.getKernels()) {
    out << AsString(kernel.getName()) << "  " << kernel.getCodeBytes() << " bytes, schedule "
        << AsString(kernel.getSchedule());
    if (const auto gpu = kernel.getGpu(); kernel.hasGpu()) {
      out << ", " << Counted(gpu.getThreads(), "thread") << ", " << gpu.getRegisters()
          << " registers, " << gpu.getSpillBytes() << " bytes spilled, " << gpu.getSharedBytes()
          << " bytes shared";
    }
    if (kernel.hasFallback()) out << ", slower because " << AsString(kernel.getFallback());
    out << "\n";
  }
  out << "\nlaunch plan\n" << protocol::DescribeLaunchPlan(description);
  return std::move(out).str();
}

}  // namespace kiln::client
