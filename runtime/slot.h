#pragma once

#include <cstdint>
#include <memory>

namespace kiln {

inline constexpr int64_t kMostTensorBytes = int64_t{1} << 46;

// Memory that holds one value at a time, aligned to kAlignment.
class Slot {
 public:
  // Makes room for a new value. With `guarded`, there are known bytes on both sides of it, and it
  // starts as NaNs. Throws a transient error if there is not enough memory.
  char* Reserve(int64_t bytes, bool guarded = false);
  // Keeps the first `offset` bytes of the value, and puts the value of `other` after them.
  void Append(int64_t offset, const Slot& other);
  bool GuardsAreWhole() const;

  char* data() const { return data_; }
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

}  // namespace kiln
