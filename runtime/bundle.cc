#include "runtime/bundle.h"

#include <sys/mman.h>

#include <algorithm>

#include "base/error.h"
#include "base/message.h"
#include "protocol/bundle/steps.h"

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

Bundle::Bundle(const std::filesystem::path& path, bool check_weights,
               const protocol::TrustedKeys& trusted) try
    : file_(path), code_(nullptr, {0}) {
  Load(check_weights, trusted);
} catch (...) {
  throw CurrentError().In(path.string());
}

Bundle::Bundle(BundleInMemory memory, bool check_weights, const protocol::TrustedKeys& trusted)
    : file_(memory), code_(nullptr, {0}) {
  Load(check_weights, trusted);
}

void Bundle::Load(bool check_weights, const protocol::TrustedKeys& trusted) {
  if (!trusted.keys.empty()) {
    trusted.Verify(protocol::kBundlePurpose, layout().content, layout().signature_block);
  } else if (check_weights) {
    Require(layout().WeightsAreIntact(),
            "the bundle is damaged: its weights do not match their checksum");
  }
  const char* start = file_.bytes().data() + sizeof(protocol::BundleHeader);
  const auto words = kj::arrayPtr(reinterpret_cast<const capnp::word*>(start),
                                  header().description_bytes / sizeof(capnp::word));
  message_ = CheckedReader(
      words, {.traversalLimitInWords = 8 * words.size(), .nestingLimit = kDeepestNesting});
  description_ = message_->getRoot<schema::Bundle>();
  expressions_ = Expressions(description_.getProgram().getExpressions());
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
  for (const uint64_t offset : description_.getWeightOffsets()) {
    Require(offset <= header().weight_bytes, "a weight is outside the bundle");
    weights_.push_back(weights().data() + offset);
  }
  // Tables that changed under a walk could crash it or keep it from ending.
  protocol::ForEachLaunch(description_.getProgram().getSteps(), [&](schema::Launch::Reader launch) {
    if (code_ && MayWalkForest(launch)) file_.CopyWeights();
  });
}

std::string_view Bundle::metadata() const {
  const schema::Program::Reader program = description_.getProgram();
  if (program.getMetadataWeight() < 0) return {};
  return weights().substr(
      static_cast<const char*>(weight(program.getMetadataWeight())) - weights().data(),
      program.getMetadataBytes());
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

const void* Bundle::OnDevice(int gpu,
                             const std::function<std::shared_ptr<const void>()>& load) const {
  const std::scoped_lock lock(mutex_);
  std::shared_ptr<const void>& loaded = on_devices_[gpu];
  if (loaded) return loaded.get();
  loaded = file_.Read([&](BundleFile::Version version) {
    std::shared_ptr<const void> made = load();
    file_.Confirm(version);
    return made;
  });
  return loaded.get();
}

}  // namespace kiln::runtime
