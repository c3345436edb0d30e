#include "coordinator/storage/store_lock.h"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include "base/error.h"

namespace kiln::coordinator {
namespace {

namespace fs = std::filesystem;

kj::AutoCloseFd Open(const fs::path& store, const char* name, int flags) {
  std::error_code error;
  fs::create_directories(store, error);
  kj::AutoCloseFd file(open((store / name).c_str(), flags | O_CLOEXEC, 0666));
  if (file.get() < 0)
    throw Transient("cannot open the store ", store.string(), ": ",
                    error ? error.message() : ErrnoText());
  return file;
}

}  // namespace

StoreLock::StoreLock(const fs::path& folder, const char* file)
    : path_(folder),
      folder_(Open(folder, ".", O_RDONLY | O_DIRECTORY)),
      lock_(Open(folder, file, O_RDWR | O_CREAT)) {}

bool StoreLock::TryTake() {
  if (flock(lock_.get(), LOCK_EX | LOCK_NB) == 0) return true;
  if (errno != EWOULDBLOCK)
    throw Transient("cannot lock the store ", path_.string(), ": ", ErrnoText());
  return false;
}

// A socket's path is limited to 107 bytes, so it names the folder by its file descriptor.
std::string StoreLock::endpoint() const {
  return Cat("ipc:///proc/", getpid(), "/fd/", folder_.get(), "/coordinator.socket");
}

}  // namespace kiln::coordinator
