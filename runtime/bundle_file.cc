#include "runtime/bundle_file.h"

#include "base/error.h"

namespace kiln::runtime {
namespace {

// Two numbers that stand in for the file's stamp, because no later change of the file matters.
constexpr uint64_t kCopied = 0;
constexpr uint64_t kOverwritten = 1;

// A file whose status keeps changing would never let a reader finish. So after this many attempts
// the weights are copied.
constexpr int kAttemptsWhileMapped = 4;

// The layout is checked again once it has been copied, since the file may have changed in between.
protocol::BundleLayout PrivateLayoutOf(MappedFile& file) {
  const protocol::BundleLayout shared(file.bytes());
  if (file.is_copy()) return shared;
  file.CopyAllBut(shared.weights);
  const protocol::BundleLayout copied(file.bytes());
  Require(copied.program.size() == shared.program.size() &&
              copied.weights.size() == shared.weights.size(),
          "the bundle was overwritten while it was being opened");
  return copied;
}

std::string_view Aligned(std::string_view bytes) {
  Require(reinterpret_cast<uintptr_t>(bytes.data()) % protocol::kAlignment == 0,
          "memory that is not copied must be aligned to ", protocol::kAlignment, " bytes");
  return bytes;
}

std::string_view CopyInto(Slot& slot, std::string_view bytes) {
  char* start = slot.Reserve(std::ssize(bytes));
  return {start, bytes.copy(start, bytes.size())};
}

}  // namespace

BundleFile::BundleFile(const std::filesystem::path& path)
    : path_(path),
      file_(std::in_place, path),
      bytes_(file_->bytes()),
      layout_(PrivateLayoutOf(*file_)),
      verified_(file_->is_copy() ? kCopied : file_->first_stamp()) {}

BundleFile::BundleFile(BundleInMemory memory)
    : bytes_(memory.is_lent ? Aligned(memory.bytes) : CopyInto(copy_, memory.bytes)),
      layout_(bytes_),
      verified_(kCopied) {}

uint64_t BundleFile::CurrentStamp() const {
  const uint64_t verified = verified_;
  if (verified == kOverwritten || (file_ && file_->is_lost())) return kOverwritten;
  return verified == kCopied ? kCopied : file_->Stamp();
}

uint64_t BundleFile::VerifiedStamp() const {
  const auto is_verified = [&](uint64_t now) { return now == verified_ && now != kOverwritten; };
  if (const uint64_t now = CurrentStamp(); is_verified(now)) return now;
  const std::scoped_lock lock(mutex_);
  if (const uint64_t now = CurrentStamp(); !is_verified(now))
    Verify(now == kOverwritten ? now : file_->SettledStamp());
  return verified_;
}

BundleFile::Version BundleFile::Current() const {
  Version version{CurrentStamp()};
  for (const auto& weight : shared_) version.disturbances += weight->Look();
  return version;
}

// A bundle may have hundreds of shared weights, so only the end of an attempt looks at their files.
BundleFile::Version BundleFile::Begin(int attempt) const {
  if (attempt >= kAttemptsWhileMapped) CopyWeights();
  Version version{VerifiedStamp()};
  for (const auto& weight : shared_) version.disturbances += weight->Disturbances();
  return version;
}

void BundleFile::RequireUnchanged() const {
  Current();
  Begin(0);
}

void BundleFile::Verify(uint64_t stamp) const {
  const bool intact = stamp != kOverwritten && layout_.WeightsAreIntact() && !file_->is_lost();
  verified_ = intact ? stamp : kOverwritten;
  Require(intact, path_.string(),
          ": the bundle was overwritten while it was open; open it again, and replace a bundle "
          "that is in use by renaming the new one over it");
}

void BundleFile::Confirm(Version version) const {
  if (Current() != version) throw Transient("the bundle's file was disturbed");
}

void BundleFile::CopyWeights() const {
  for (const auto& weight : shared_) weight->Copy();
  const std::scoped_lock lock(mutex_);
  if (verified_ == kCopied || verified_ == kOverwritten) return;
  file_->CopyAllBut({});
  Verify(kCopied);
}

}  // namespace kiln::runtime
