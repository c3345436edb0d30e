#pragma once

#include <cstdint>
#include <memory>
#include <string_view>

namespace kiln {

// XXH3, which tells damage at the speed of memory. It is no defence against tampering.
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
