#pragma once

#include <kj/io.h>

#include <atomic>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <mutex>
#include <optional>

#include "base/mapped_file.h"
#include "protocol/bundle/bundle.capnp.h"
#include "runtime/device_copies.h"
#include "runtime/slot.h"

namespace kiln::runtime {

// An open folder of shared weights.
struct WeightFolder {
  // Throws an invalid-input error that names the folder if it cannot be opened.
  explicit WeightFolder(const std::filesystem::path& path);

  std::filesystem::path path;
  kj::AutoCloseFd descriptor;
};

// One file of such a folder. All the bundles of a process that use the file share this object, so
// it is mapped, checked and copied to a GPU only once. It keeps no descriptor of its own, because a
// fleet has more weights than a process may have descriptors. All errors name the file.
class SharedWeight {
 public:
  // Unless `check` is false, it also requires that the file match its checksum.
  static std::shared_ptr<const SharedWeight> Open(const std::shared_ptr<const WeightFolder>& folder,
                                                  schema::SharedWeights::File::Reader wanted,
                                                  uint64_t bytes, bool check);

  std::string_view bytes() const { return bytes_; }

  // Returns how often the file has been found disturbed, without looking at it. Throws an
  // invalid-input error if it has been found to hold other bytes.
  uint64_t Disturbances() const;
  // Looks at the file's status, and counts a disturbance if that is new. What was read between two
  // equal counts is right.
  uint64_t Look() const;
  // Makes the bytes a private copy, which no later change of the file reaches.
  void Copy() const;

  // As DeviceCopies::On. It throws a transient error if the file was disturbed during `load`.
  const void* OnDevice(int gpu, const DeviceCopies::Load& load) const;

 private:
  SharedWeight(std::shared_ptr<const WeightFolder> folder, const std::string& name,
               uint64_t checksum);

  bool IsDisturbed() const;
  // Compares the bytes with their checksum. The caller holds the mutex.
  void Verify() const;

  std::shared_ptr<const WeightFolder> folder_;
  std::filesystem::path path_;
  uint64_t checksum_;
  mutable std::optional<MappedFile> file_;
  Slot copy_;  // Holds a small weight, which then has no `file_`.
  std::string_view bytes_;
  mutable std::mutex mutex_;
  mutable bool is_verified_ = false;
  mutable std::atomic<bool> is_mapped_ = false;
  mutable std::atomic<bool> is_damaged_ = false;
  mutable std::atomic<uint64_t> stamp_ = 0;  // That with which the bytes were last taken as right.
  mutable std::atomic<uint64_t> disturbances_ = 0;
  DeviceCopies on_devices_;
};

}  // namespace kiln::runtime
