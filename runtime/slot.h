#pragma once

#include <cstdint>
#include <memory>

namespace kiln::runtime {

inline constexpr int64_t kMaxTensorBytes = int64_t{1} << 46;

// Host memory that holds one value at a time and grows on demand. It is aligned to kAlignment.
class Slot {
 public:
  // Makes room for a new value, and returns its address. The old value is lost. With `guarded`, the
  // value has guard bytes on both sides and starts out as NaNs. Throws a transient error if there
  // is not enough memory.
  char* Reserve(int64_t bytes, bool guarded = false);
  // Makes room for a value of this size, and keeps the old one. It takes twice as much memory as
  // is needed, so that a value can grow a little at a time.
  void MakeRoom(int64_t bytes);
  // Changes the value's size, and returns its address. The bytes that both sizes have are kept.
  char* Resize(int64_t bytes);
  // Keeps the first `offset` bytes of the value, and puts the value of `other` after them.
  void Append(int64_t offset, const Slot& other);
  // Returns whether the guard bytes are unchanged. It is true for a value that has none.
  bool GuardsAreWhole() const;

  char* data() const { return data_; }
  // Returns whether `address` points into this slot's memory.
  bool Holds(const void* address) const;

 private:
  struct Free {
    void operator()(char* start) const;
  };

  std::unique_ptr<char, Free> memory_;
  int64_t capacity_ = 0;
  char* data_ = nullptr;
  int64_t bytes_ = 0;
};

}  // namespace kiln::runtime
