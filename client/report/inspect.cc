#include "client/report/inspect.h"

#include <algorithm>
#include <map>
#include <sstream>

#include "base/digest.h"
#include "base/message.h"
#include "protocol/bundle/describe.h"
#include "protocol/bundle/sections.h"
#include "protocol/schema/wire.h"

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

void DescribeSlots(schema::AdapterSlots::Reader table, schema::Program::Reader program,
                   std::ostream& out) {
  using Kind = schema::AdapterSlots::Slot::Kind;
  std::map<std::string, schema::Port::Reader> ports;
  for (const auto port : program.getInputs()) ports[AsString(port.getName())] = port;
  for (const auto slot : table.getSlots()) {
    if (slot.getKind() == Kind::DOWN) continue;
    const std::vector<int64_t> shape = ToVector(ports[AsString(slot.getInput())].getDefaultShape());
    out << "adapter   " << AsString(slot.getName())
        << (slot.getKind() == Kind::UP ? Cat(", up to rank ", shape.at(0)) : "") << "\n";
  }
}

std::string DescribeSharing(const runtime::Bundle& bundle) {
  if (bundle.layout().sharing.empty()) return "";
  const schema::SharedWeights::Reader sharing = bundle.weights().sharing();
  return Cat("shared    ", sharing.getWeightBytes() - bundle.header().weight_bytes, " bytes in ",
             Counted(sharing.getFiles().size(), "file"), " of ", AsString(sharing.getFolder()),
             "\n");
}

}  // namespace

std::string InspectBundle(const std::filesystem::path& path, const runtime::OpenOptions& options) {
  const runtime::Bundle bundle(path, options);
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
      << (signature_block.empty()
              ? "none"
              : protocol::SignerOf(signature_block) +
                    (options.trusted.keys.empty() ? ", not verified" : ", verified"))
      << "\n";
  if (bundle.root().hasOthers())
    out << "universal " << Join(protocol::TargetNamesOf(bundle.root())) << "\n";
  for (const auto port : protocol::OwnInputsOf(program))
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
    DescribeSlots(metadata->getAdapterSlots(), program, out);
  }
  out << "code      " << bundle.code().size() << " bytes in "
      << Counted(description.getKernels().size(), "kernel") << "\nweights   "
      << bundle.header().weight_bytes << " bytes\n"
      << DescribeSharing(bundle) << "memory    " << Counted(program.getSlots(), "slot")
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
