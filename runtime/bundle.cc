#include "runtime/bundle.h"

#include <sys/mman.h>

#include <algorithm>
#include <cstring>

#include "protocol/checksum.h"
#include "protocol/error.h"
#include "protocol/message.h"

namespace kiln {

namespace {

constexpr int kDeepestNesting = 256;

// Pointers can share their targets and empty items take no room, so a few bytes can stand for a
// vast message. Copying reads all of it once, within a limit.
void RequireModest(kj::ArrayPtr<const capnp::word> words) {
  capnp::FlatArrayMessageReader limited(
      words, {.traversalLimitInWords = 8 * words.size(), .nestingLimit = kDeepestNesting});
  capnp::MallocMessageBuilder().setRoot(limited.getRoot<schema::Bundle>());
}

}  // namespace

void Bundle::Unmap::operator()(char* start) const { munmap(start, bytes); }

Bundle::Bundle(const std::filesystem::path& path, bool check_weights) try
    : file_(path), code_(nullptr, {0}) {
  CheckFile(check_weights);
  const char* start = file_.bytes().data() + sizeof(header_);
  const auto words = kj::arrayPtr(reinterpret_cast<const capnp::word*>(start),
                                  header_.description_bytes / sizeof(capnp::word));
  RequireModest(words);
  // Every run reads the description again, so its reads cannot be limited.
  message_ = std::make_unique<capnp::FlatArrayMessageReader>(
      words,
      capnp::ReaderOptions{.traversalLimitInWords = UINT64_MAX, .nestingLimit = kDeepestNesting});
  description_ = message_->getRoot<schema::Bundle>();
  expressions_ = Expressions(description_.getProgram().getExpressions());
  if (description_.getTarget().getDevice() == schema::Target::Device::CPU) MakeExecutable(code());
  for (const auto kernel : description_.getKernels()) {
    Require(std::max(kernel.getEntry(), kernel.getGpu().getPtx()) < code().size(),
            "a kernel is outside the bundle");
    const auto needs = kernel.getNeeds();
    kernels_.push_back(
        {code_ ? reinterpret_cast<KernelFunction>(code_.get() + kernel.getEntry()) : nullptr,
         Expressions(needs.getExpressions()), needs.getTasks(), needs.getScratchBytes()});
  }
  for (const uint64_t offset : description_.getWeightOffsets()) {
    Require(offset <= header_.weight_bytes, "a weight is outside the bundle");
    weights_.push_back(weights().data() + offset);
  }
} catch (...) {
  throw CurrentError().In(path.string());
}

void Bundle::CheckFile(bool check_weights) {
  const std::string_view bytes = file_.bytes();
  Require(bytes.starts_with({kBundleMagic.data(), kBundleMagic.size()}),
          "not a Kiln bundle; make one with kiln compile");
  Require(bytes.size() >= sizeof(BundleHeader) + sizeof(BundleTrailer), "the bundle is truncated");
  std::memcpy(&header_, bytes.data(), sizeof(header_));
  if (header_.version != kBundleVersion) {
    throw Unsupported("the bundle has format version ", header_.version,
                      ", and this runtime reads version ", kBundleVersion);
  }
  const uint64_t program_bytes = sizeof(header_) + header_.description_bytes + header_.code_bytes;
  Require(std::max({header_.description_bytes, header_.code_bytes, header_.weight_bytes}) <
                  bytes.size() &&
              program_bytes + header_.weight_bytes + sizeof(BundleTrailer) == bytes.size(),
          "the bundle is truncated or damaged: its size is not the one that its header gives");
  BundleTrailer trailer;
  std::memcpy(&trailer, bytes.data() + bytes.size() - sizeof(trailer), sizeof(trailer));
  Require(ChecksumOf(bytes.substr(0, program_bytes)) == trailer.program_checksum,
          "the bundle is damaged: its code does not match its checksum");
  Require(!check_weights || ChecksumOf(bytes.substr(program_bytes, header_.weight_bytes)) ==
                                trailer.weight_checksum,
          "the bundle is damaged: its weights do not match their checksum");
}

// A copy, so that bundles run from file systems that are mounted noexec too.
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
  if (!loaded) loaded = load();
  return loaded.get();
}

}  // namespace kiln
