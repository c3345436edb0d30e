#include "coordinator/storage/store_lock.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <fstream>

#include "base/error.h"
#include "base/system.h"

namespace kiln::coordinator {
namespace {

namespace fs = std::filesystem;

kj::AutoCloseFd Open(const fs::path& store, const char* name, int flags) {
  std::error_code error;
  // Appending an empty name and taking the parent drops any slash at the end.
  if (const fs::path parent = (store / "").parent_path().parent_path(); !parent.empty())
    fs::create_directories(parent, error);
  if (!error && mkdir(store.c_str(), 0700) != 0 && errno != EEXIST)
    error.assign(errno, std::generic_category());
  kj::AutoCloseFd file(open((store / name).c_str(), flags | O_CLOEXEC, 0666));
  if (file.get() < 0)
    throw Transient("cannot open the store ", store.string(), ": ",
                    error ? error.message() : ErrnoText());
  return file;
}

// The state follows the program's name, which is in parentheses and may contain anything.
StoreOwner::State StateOfProcess(int pid) {
  std::string status;
  std::getline(std::ifstream(Cat("/proc/", pid, "/stat")), status, '\0');
  const size_t name_end = status.rfind(") ");
  if (name_end == std::string::npos) return StoreOwner::State::kUnseen;
  const char letter = status[name_end + 2];
  return letter == 'T' || letter == 't' ? StoreOwner::State::kStopped : StoreOwner::State::kRunning;
}

}  // namespace

std::string StoreOwner::Name() const {
  return pid == 0 ? "another process" : Cat("process ", pid, " on the host ", host);
}

StoreLock::StoreLock(const fs::path& folder, const char* file)
    : path_(folder),
      lock_path_(folder / file),
      folder_(Open(folder, ".", O_RDONLY | O_DIRECTORY)),
      lock_(Open(folder, file, O_RDWR | O_CREAT)) {}

bool StoreLock::TryTake() {
  if (flock(lock_.get(), LOCK_EX | LOCK_NB) == 0) {
    // The file is opened again because NFS shows other hosts what was written only after a close. A
    // full disk may lose the line, which only makes messages less exact.
    std::ofstream(lock_path_) << getpid() << " " << HostName() << "\n";
    return true;
  }
  if (errno != EWOULDBLOCK)
    throw Transient("cannot lock the store ", path_.string(), ": ", ErrnoText());
  return false;
}

StoreOwner StoreLock::Owner() const {
  StoreOwner owner;
  std::ifstream file(lock_path_);
  if (!(file >> owner.pid) || !std::getline(file.ignore(), owner.host)) return {};
  if (owner.host == HostName()) owner.state = StateOfProcess(owner.pid);
  return owner;
}

// A socket's path is limited to 107 bytes, so it names the folder by its file descriptor.
std::string StoreLock::endpoint() const {
  return Cat("ipc:///proc/", getpid(), "/fd/", folder_.get(), "/coordinator.socket");
}

}  // namespace kiln::coordinator
