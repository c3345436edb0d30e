// The memory of the emulated GPU. Its addresses are not the host's, so that neither side can use
// the other's by mistake. An access that a GPU would not allow, or would leave undefined, throws a
// Fault.
#pragma once

#include <cstdint>
#include <map>
#include <stdexcept>
#include <string>
#include <vector>

namespace kiln::emulator {

struct Fault : std::runtime_error {
  using std::runtime_error::runtime_error;
};

inline constexpr uint64_t kSharedStart = uint64_t{1} << 61;
// The address of the block of zeros that every module declares.
inline constexpr uint64_t kZerosStart = uint64_t{1} << 60;
inline constexpr size_t kZerosBytes = 128;

class GlobalMemory {
 public:
  // Returns the address of a new allocation, filled with bytes that read as NaNs. Addresses are
  // never reused.
  uint64_t Allocate(size_t bytes);
  // Returns false if no allocation starts at `address`.
  bool Free(uint64_t address);
  bool Holds(uint64_t address) const;
  size_t used() const { return used_; }

  // Returns the host address of these bytes. Throws a Fault unless they are inside one allocation.
  char* At(uint64_t address, size_t bytes);

 private:
  std::map<uint64_t, std::vector<char>> allocations_ = {
      {kZerosStart, std::vector<char>(kZerosBytes)}};
  uint64_t next_ = uint64_t{1} << 62;
  size_t used_ = 0;
};

// The shared memory of one block. It records which thread last touched each byte, and so finds
// every race between two barriers.
class SharedMemory {
 public:
  void StartBlock(size_t bytes);
  void PassBarrier() { now_ += kAccessors; }

  char* Read(uint64_t address, size_t bytes, int thread);
  char* Write(uint64_t address, size_t bytes, int thread);
  // These begin and end an asynchronous copy. No thread may touch the bytes in between. EndCopy
  // returns the host address to write them to.
  void StartCopy(uint64_t address, size_t bytes, int thread);
  char* EndCopy(uint64_t address, size_t bytes, int thread);

 private:
  // A mark is the time of the last barrier plus a thread's number, or plus kSeveral.
  static constexpr uint64_t kSeveral = 1024;
  static constexpr uint64_t kAccessors = 2048;
  static constexpr uint64_t kCopying = ~uint64_t{0};

  size_t OffsetOf(uint64_t address, size_t bytes) const;
  bool IsOthers(uint64_t mark, int thread) const { return mark >= now_ && mark != now_ + thread; }

  std::vector<char> bytes_;
  std::vector<uint64_t> written_;
  std::vector<uint64_t> read_;
  uint64_t now_ = 0;
};

}  // namespace kiln::emulator
