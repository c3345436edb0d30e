#include "tests/support/cuda/memory.h"

#include <algorithm>

#include "base/text.h"
#include "protocol/bundle/bundle_header.h"

namespace kiln::emulator {
namespace {

constexpr char kUndefined = '\xFF';
constexpr uint64_t kGap = uint64_t{1} << 20;

}  // namespace

uint64_t GlobalMemory::Allocate(size_t bytes) {
  const uint64_t address = next_;
  allocations_[address].assign(bytes, kUndefined);
  next_ += protocol::AlignUp(bytes, kGap) + kGap;
  used_ += bytes;
  return address;
}

bool GlobalMemory::Free(uint64_t address) {
  const auto freed = allocations_.extract(address);
  if (freed) used_ -= freed.mapped().size();
  return !freed.empty();
}

bool GlobalMemory::Holds(uint64_t address) const {
  auto after = allocations_.upper_bound(address);
  if (after == allocations_.begin()) return false;
  const auto& [start, allocation] = *std::prev(after);
  return address - start < allocation.size();
}

char* GlobalMemory::At(uint64_t address, size_t bytes) {
  const auto after = allocations_.upper_bound(address);
  if (after == allocations_.begin()) throw Fault("an address is not the GPU's");
  auto& [start, contents] = *std::prev(after);
  if (address - start + bytes > contents.size()) {
    throw Fault(Cat(bytes, " bytes at offset ", address - start, " are outside an allocation of ",
                    contents.size()));
  }
  return &contents[address - start];
}

void SharedMemory::StartBlock(size_t bytes) {
  if (std::ranges::count(written_, kCopying) > 0) written_.clear();
  bytes_.assign(bytes, kUndefined);
  written_.resize(bytes);
  read_.resize(bytes);
  PassBarrier();
}

size_t SharedMemory::OffsetOf(uint64_t address, size_t bytes) const {
  const uint64_t offset = address - kSharedStart;
  if (offset > bytes_.size() || offset + bytes > bytes_.size())
    throw Fault(
        Cat("offset ", offset, " is outside the ", bytes_.size(), " bytes of shared memory"));
  return offset;
}

char* SharedMemory::Read(uint64_t address, size_t bytes, int thread) {
  const size_t offset = OffsetOf(address, bytes);
  for (size_t i = offset; i < offset + bytes; ++i) {
    if (IsOthers(written_[i], thread))
      throw Fault(Cat("a read of shared byte ", i, " races with a write"));
    read_[i] = now_ + (IsOthers(read_[i], thread) ? kSeveral : thread);
  }
  return &bytes_[offset];
}

char* SharedMemory::Write(uint64_t address, size_t bytes, int thread) {
  const size_t offset = OffsetOf(address, bytes);
  for (size_t i = offset; i < offset + bytes; ++i) {
    if (IsOthers(written_[i], thread) || IsOthers(read_[i], thread))
      throw Fault(Cat("a write of shared byte ", i, " races with another access"));
    written_[i] = now_ + thread;
  }
  return &bytes_[offset];
}

void SharedMemory::StartCopy(uint64_t address, size_t bytes, int thread) {
  Write(address, bytes, thread);
  std::fill_n(&written_[OffsetOf(address, bytes)], bytes, kCopying);
}

char* SharedMemory::EndCopy(uint64_t address, size_t bytes, int thread) {
  const size_t offset = OffsetOf(address, bytes);
  std::fill_n(&written_[offset], bytes, now_ + thread);
  return &bytes_[offset];
}

}  // namespace kiln::emulator
