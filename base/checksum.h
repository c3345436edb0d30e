#pragma once

#include <cstdint>
#include <memory>
#include <string_view>

namespace kiln {

// An incremental XXH3 checksum. It detects accidental damage at the speed of memory, but is no
// defence against tampering.
class Checksum {
 public:
  Checksum();
  ~Checksum();

  void Add(std::string_view bytes);
  uint64_t value() const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

uint64_t ChecksumOf(std::string_view bytes);

}  // namespace kiln
