#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string_view>
#include <vector>

#include "runtime/bundle.h"
#include "runtime/device_copies.h"
#include "runtime/slot.h"

namespace kiln::runtime {

// A LoRA adapter, laid out for the slots of one bundle. It never changes, so any number of runs may
// use it at once.
class Adapter {
 public:
  // Reads a folder as PEFT saves it. Throws an error that names the folder, and the layer if one
  // does not fit the slots. The bundle must outlive this object.
  Adapter(const Bundle& bundle, const std::filesystem::path& folder);

  const Bundle& bundle() const { return bundle_; }
  std::string_view bytes() const { return bytes_; }
  // Returns where in those bytes the value of a program's input is, or nothing if the input keeps
  // its default.
  std::optional<uint64_t> OffsetOf(uint32_t input) const { return offsets_.at(input); }
  const DeviceCopies& on_devices() const { return on_devices_; }

 private:
  const Bundle& bundle_;
  Slot memory_;
  std::string_view bytes_;
  std::vector<std::optional<uint64_t>> offsets_;
  DeviceCopies on_devices_;
};

}  // namespace kiln::runtime
