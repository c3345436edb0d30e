#include "runtime/slot.h"

#include <sys/mman.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <functional>

#include "base/error.h"
#include "protocol/bundle/bundle_header.h"

namespace kiln::runtime {
namespace {

constexpr int64_t kGuardBytes = 4096;
constexpr char kGuardByte = '\xFF';
constexpr uint64_t kHugePageBytes = uint64_t{2} << 20;

}  // namespace

void Slot::Free::operator()(char* start) const { std::free(start); }

char* Slot::Reserve(int64_t bytes, bool guarded) {
  Require(bytes >= 0 && bytes < kMaxTensorBytes, "the inputs make a tensor of ", bytes, " bytes");
  const int64_t margin = guarded ? kGuardBytes : 0;
  const int64_t wanted = bytes + 2 * margin;
  if (wanted > capacity_ || !memory_) {
    *this = {};
    const uint64_t alignment = wanted >= kHugePageBytes / 2 ? kHugePageBytes : protocol::kAlignment;
    const uint64_t capacity = protocol::AlignUp(std::max<int64_t>(wanted, 1), alignment);
    memory_.reset(static_cast<char*>(std::aligned_alloc(alignment, capacity)));
    if (!memory_) throw Transient("there is no memory for a tensor of ", bytes, " bytes");
    if (alignment == kHugePageBytes) madvise(memory_.get(), capacity, MADV_HUGEPAGE);
    capacity_ = static_cast<int64_t>(capacity);
  }
  if (guarded) std::memset(memory_.get(), kGuardByte, wanted);
  bytes_ = bytes;
  return data_ = memory_.get() + margin;
}

void Slot::MakeRoom(int64_t bytes) {
  if (bytes <= capacity_ && data_ == memory_.get() && memory_) return;
  Slot larger;
  std::copy_n(data_, bytes_,
              larger.Reserve(std::max(bytes_, 2 * std::min(bytes, kMaxTensorBytes))));
  larger.bytes_ = bytes_;
  *this = std::move(larger);
}

char* Slot::Resize(int64_t bytes) {
  MakeRoom(bytes);
  bytes_ = bytes;
  return data_;
}

void Slot::Append(int64_t offset, const Slot& other) {
  bytes_ = std::min(bytes_, offset);
  std::copy_n(other.data_, other.bytes_, Resize(offset + other.bytes_) + offset);
}

bool Slot::GuardsAreWhole() const {
  const int64_t margin = data_ - memory_.get();
  return std::count(memory_.get(), data_, kGuardByte) +
             std::count(data_ + bytes_, data_ + bytes_ + margin, kGuardByte) ==
         2 * margin;
}

bool Slot::Holds(const void* address) const {
  return !std::less<const void*>()(address, memory_.get()) &&
         std::less<const void*>()(address, memory_.get() + capacity_);
}

}  // namespace kiln::runtime
