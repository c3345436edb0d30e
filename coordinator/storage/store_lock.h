#pragma once

#include <kj/io.h>

#include <filesystem>
#include <string>

namespace kiln::coordinator {

// A file lock that gives one process at a time the right to open a store. It also names the socket
// on which that process answers the others. Failures are thrown as transient errors.
class StoreLock {
 public:
  // Creates the folder if it does not exist. It does not take the lock.
  explicit StoreLock(const std::filesystem::path& folder, const char* file = "owner.lock");

  // Takes the lock without waiting, and holds it until this object is destroyed. Returns false if
  // another process holds it.
  bool TryTake();

  const std::filesystem::path& folder() const { return path_; }
  // Returns the address of the socket in the store's folder. It is valid in this process and its
  // children, for as long as this object lives.
  std::string endpoint() const;

 private:
  std::filesystem::path path_;
  kj::AutoCloseFd folder_;
  kj::AutoCloseFd lock_;
};

}  // namespace kiln::coordinator
