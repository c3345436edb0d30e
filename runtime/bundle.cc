#include "runtime/bundle.h"

#include <sys/mman.h>

#include <algorithm>

#include "base/error.h"
#include "base/message.h"
#include "protocol/bundle/sections.h"
#include "protocol/bundle/steps.h"
#include "runtime/cpu.h"

namespace kiln::runtime {

namespace {

constexpr int kDeepestNesting = 256;

// Returns whether a launch may be that of a forest, whose walk follows the indices in its tables
// without checking them. It takes the rows and six tables, and the size of each table is a symbol.
bool MayWalkForest(schema::Launch::Reader launch) {
  constexpr uint32_t kTables = 6;
  uint32_t weights = 0;
  for (const auto operand : launch.getOperands()) weights += operand.isWeight() ? 1 : 0;
  return launch.getOperands().size() == kTables + 1 && weights >= kTables &&
         launch.getDimensions().size() >= kTables;
}

}  // namespace

void Bundle::Unmap::operator()(char* start) const { munmap(start, bytes); }

Bundle::Bundle(const std::filesystem::path& path, const OpenOptions& options) try
    : file_(path), code_(nullptr, {0}) {
  Load(path, options);
} catch (...) {
  throw CurrentError().In(options.name.empty() ? path.string() : options.name);
}

Bundle::Bundle(BundleInMemory memory, const OpenOptions& options)
    : file_(memory), code_(nullptr, {0}) {
  Load({}, options);
}

// A signature is that of the whole bundle. Only if some weights are elsewhere must the description
// be read before it can be verified.
void Bundle::Load(const std::filesystem::path& path, const OpenOptions& options) {
  const bool verifies = !options.trusted.keys.empty();
  const bool is_whole = layout().sharing.empty();
  // The checksums of a shared bundle are not signed, and they alone guard against a later change.
  const bool checks = options.check_weights || verifies;
  if (verifies && is_whole) {
    options.trusted.Verify(protocol::kBundlePurpose, layout().content, layout().signature_block);
  } else if (checks) {
    Require(layout().WeightsAreIntact(),
            "the bundle is damaged: its weights do not match their checksum");
  }
  const auto words = kj::arrayPtr(reinterpret_cast<const capnp::word*>(layout().description.data()),
                                  layout().description.size() / sizeof(capnp::word));
  message_ = CheckedReader(
      words, {.traversalLimitInWords = 8 * words.size(), .nestingLimit = kDeepestNesting});
  root_ = message_->getRoot<schema::Bundle>();
  ChooseTarget(options.target);
  weights_ = WeightSection(file_, root_);
  if (!is_whole) {
    weights_.OpenShared(
        file_, weights_.FolderFor(path, options.shared_weights),
        verifies || options.all_weights ? protocol::VariantsOf(root_) : std::vector{description_},
        checks);
    if (verifies)
      options.trusted.Verify(protocol::kBundlePurpose, weights_.Whole(layout(), "").parts,
                             layout().signature_block);
  }
  for (const uint64_t offset : description_.getWeightOffsets())
    used_weights_.push_back(weights_.At(offset));
  expressions_ = Expressions(description_.getProgram().getExpressions());
  LoadKernels();
  // Tables that changed under a walk could crash it or keep it from ending.
  protocol::ForEachLaunch(description_.getProgram().getSteps(), [&](schema::Launch::Reader launch) {
    if (code_ && MayWalkForest(launch)) file_.CopyWeights();
  });
}

// If this CPU runs no target, the first is taken, so that a session can say what is missing.
void Bundle::ChooseTarget(const std::string& wanted) {
  const std::vector<schema::Bundle::Reader> variants = protocol::VariantsOf(root_);
  const auto suits = [&](schema::Target::Reader target) {
    return wanted.empty() ? MissingFeatures(target).empty() : AsString(target.getName()) == wanted;
  };
  size_t chosen = variants.size() - 1;
  while (chosen > 0 && !suits(variants[chosen].getTarget())) --chosen;
  description_ = variants[chosen];
  Require(wanted.empty() || suits(description_.getTarget()), "it has no code for ", wanted,
          ", but only for ", Join(protocol::TargetNamesOf(root_)));
  const std::string_view all = layout().code;
  const uint64_t start = description_.getCodeStart();
  const uint64_t end =
      chosen + 1 < variants.size() ? variants[chosen + 1].getCodeStart() : all.size();
  Require(start <= end && end <= all.size(), "a target's code is outside the bundle");
  own_code_ = all.substr(start, end - start);
}

void Bundle::LoadKernels() {
  if (description_.getTarget().getDevice() == schema::Target::Device::CPU) MakeExecutable(code());
  for (const auto kernel : description_.getKernels()) {
    Require(std::max(kernel.getEntry(), kernel.getGpu().getPtx()) < code().size(),
            "a kernel is outside the bundle");
    const auto needs = kernel.getNeeds();
    kernels_.push_back(
        {code_ ? reinterpret_cast<protocol::KernelFunction>(code_.get() + kernel.getEntry())
               : nullptr,
         Expressions(needs.getExpressions()), needs.getTasks(), needs.getScratchBytes()});
  }
}

std::string_view Bundle::metadata() const {
  const schema::Program::Reader program = description_.getProgram();
  if (program.getMetadataWeight() < 0) return {};
  return used_weights_.at(program.getMetadataWeight()).bytes.substr(0, program.getMetadataBytes());
}

// The code is copied, so that bundles also run from file systems that are mounted noexec.
void Bundle::MakeExecutable(std::string_view code) {
  const size_t bytes = code.size() + 1;
  void* start = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (start == MAP_FAILED) throw Transient("cannot map the code: ", ErrnoText());
  code_ = {static_cast<char*>(start), {bytes}};
  code.copy(code_.get(), code.size());
  __builtin___clear_cache(code_.get(), code_.get() + code.size());
  if (mprotect(start, bytes, PROT_READ | PROT_EXEC) != 0)
    throw Unsupported("cannot make the code executable: ", ErrnoText());
}

const void* Bundle::OnDevice(int gpu, const DeviceCopies::Load& load) const {
  return on_devices_.On(gpu, [&] {
    return file_.Read([&](BundleFile::Version version) {
      std::shared_ptr<const void> made = load();
      file_.Confirm(version);
      return made;
    });
  });
}

}  // namespace kiln::runtime
