#pragma once

#include <kj/io.h>

#include <cstdint>
#include <filesystem>
#include <string>

namespace kiln::coordinator {

// The process that took a store's lock last, as it described itself there.
struct StoreOwner {
  enum class State : uint8_t {
    kRunning,
    kStopped,  // By Ctrl-Z, SIGSTOP or a debugger.
    kUnseen,   // It is on another host, or is not known.
  };

  // Returns a phrase such as "process 12 on the host one".
  std::string Name() const;

  int pid = 0;  // Zero if it is not known.
  std::string host;
  State state = State::kUnseen;
};

// A file lock that gives one process at a time the right to open a store. It also names the socket
// on which that process answers the others. Failures are thrown as transient errors.
class StoreLock {
 public:
  // Creates the folder, for its user alone, if it does not exist. It does not take the lock.
  explicit StoreLock(const std::filesystem::path& folder, const char* file = "owner.lock");

  // Takes the lock without waiting, and holds it until this object is destroyed. Returns false if
  // another process holds it.
  bool TryTake();
  StoreOwner Owner() const;

  const std::filesystem::path& folder() const { return path_; }
  // Returns the address of the socket in the store's folder. It is valid in this process and its
  // children, for as long as this object lives.
  std::string endpoint() const;

 private:
  std::filesystem::path path_;
  std::filesystem::path lock_path_;
  kj::AutoCloseFd folder_;
  kj::AutoCloseFd lock_;
};

}  // namespace kiln::coordinator
