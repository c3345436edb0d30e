#pragma once

#include <kj/io.h>

#include <filesystem>
#include <string>

namespace kiln {

// The right to open a store, which one process has at a time; and the socket on which that process
// answers the others. Failures are transient errors.
class StoreLock {
 public:
  // Makes the folder if there is none, and takes nothing yet.
  explicit StoreLock(const std::filesystem::path& folder, const char* file = "owner.lock");

  // Returns false if another process has it. It is held until this object goes.
  bool TryTake();

  const std::filesystem::path& folder() const { return path_; }
  // Good in this process and its children, while this object lives.
  std::string endpoint() const;

 private:
  std::filesystem::path path_;
  kj::AutoCloseFd folder_;
  kj::AutoCloseFd lock_;
};

}  // namespace kiln
