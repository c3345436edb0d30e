#pragma once

#include <atomic>
#include <cstdint>
#include <filesystem>
#include <mutex>
#include <optional>
#include <vector>

#include "base/mapped_file.h"
#include "protocol/bundle/bundle_layout.h"
#include "runtime/shared_weight.h"
#include "runtime/slot.h"

namespace kiln::runtime {

// A bundle's bytes in the caller's memory.
struct BundleInMemory {
  std::string_view bytes;
  bool is_lent = false;  // Whether they stay there, unchanged, so that they need not be copied.
};

// The bytes of an open bundle, whose file another process may overwrite at any time. The weights
// stay mapped, and everything else is a private copy. Any number of threads may share this object.
//
// A change of the file's status does not say whether its contents changed, so the weights' checksum
// decides. Once they are found to differ, every later Read fails.
class BundleFile {
 public:
  // Stands for the state of the files during one attempt at reading them.
  struct Version {
    uint64_t stamp = 0;
    uint64_t disturbances = 0;  // Of the shared weights.

    friend bool operator==(const Version&, const Version&) = default;
  };

  // Checks what BundleLayout checks. Errors do not name the file.
  explicit BundleFile(const std::filesystem::path& path);
  explicit BundleFile(BundleInMemory memory);

  std::string_view bytes() const { return bytes_; }
  const protocol::BundleLayout& layout() const { return layout_; }

  // Makes the functions below cover a shared weight too, and keeps it open. Call it before them.
  void Include(std::shared_ptr<const SharedWeight> weight) { shared_.push_back(std::move(weight)); }

  // Returns `read(version)`, which must call Confirm after its last use of the weights and before
  // it acts on them. `read` is called again if the file was disturbed meanwhile but still holds the
  // same weights. If it holds others, this throws an invalid-input error that names the file.
  template <typename Reader>
  auto Read(const Reader& read) const {
    for (int attempt = 0;; ++attempt) {
      const Version version = Begin(attempt);
      try {
        return read(version);
      } catch (...) {
        if (Current() == version) throw;
      }
    }
  }
  // Throws, so as to end the attempt, if the file was disturbed since the attempt began.
  void Confirm(Version version) const;
  // Throws the error of Read if the weights have changed.
  void RequireUnchanged() const;

  // Makes the weights a private copy too, which no later change of the file reaches.
  void CopyWeights() const;

 private:
  uint64_t CurrentStamp() const;
  uint64_t VerifiedStamp() const;
  Version Current() const;
  Version Begin(int attempt) const;
  // Throws unless the weights match their checksum. The caller holds the mutex.
  void Verify(uint64_t stamp) const;

  std::filesystem::path path_;
  mutable std::optional<MappedFile> file_;
  Slot copy_;  // Holds a bundle that was copied from memory.
  std::string_view bytes_;
  protocol::BundleLayout layout_;
  mutable std::mutex mutex_;
  mutable std::atomic<uint64_t> verified_;  // The latest stamp with which the weights were right.
  std::vector<std::shared_ptr<const SharedWeight>> shared_;
};

}  // namespace kiln::runtime
