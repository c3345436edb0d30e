#include "base/atomic_file.h"

#include <fcntl.h>
#include <unistd.h>

#include <random>

#include "base/error.h"

namespace kiln {

namespace fs = std::filesystem;

namespace {

fs::path HiddenNameBeside(const fs::path& path) {
  return path.parent_path() / Cat(".kiln-", getpid(), "-", std::random_device()());
}

}  // namespace

AtomicFile::AtomicFile(fs::path path) : path_(std::move(path)) {
  std::error_code ignored;  // If anything here fails, opening the file reports the cause.
  if (const fs::file_status status = fs::status(path_, ignored);
      fs::exists(status) && !fs::is_regular_file(status)) {
    is_direct_ = true;
    file_ = kj::AutoCloseFd(open(path_.c_str(), O_WRONLY | O_CLOEXEC));
  } else {
    if (fs::is_regular_file(status)) path_ = fs::canonical(path_);
    fs::create_directories(path_.parent_path(), ignored);
    const fs::path folder = path_.parent_path() / ".";
    file_ = kj::AutoCloseFd(open(folder.c_str(), O_WRONLY | O_TMPFILE | O_CLOEXEC, 0666));
    if (file_.get() < 0 && errno == EOPNOTSUPP) {
      hidden_ = HiddenNameBeside(path_);
      file_ = kj::AutoCloseFd(open(hidden_.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666));
    }
  }
  Check(file_.get() >= 0);
}

AtomicFile::~AtomicFile() {
  if (!hidden_.empty()) unlink(hidden_.c_str());
}

void AtomicFile::Check(bool succeeded) const {
  if (!succeeded) throw InvalidInput("cannot write ", path_.string(), ": ", ErrnoText());
}

void AtomicFile::Append(std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t written = write(file_.get(), bytes.data(), bytes.size());
    Check(written >= 0 || errno == EINTR);
    bytes.remove_prefix(std::max<ssize_t>(written, 0));
  }
}

fs::path AtomicFile::temporary_path() const {
  return hidden_.empty() ? fs::path(Cat("/proc/self/fd/", file_.get())) : hidden_;
}

bool AtomicFile::Link(const fs::path& path) const {
  return linkat(AT_FDCWD, temporary_path().c_str(), AT_FDCWD, path.c_str(), AT_SYMLINK_FOLLOW) == 0;
}

void AtomicFile::StartSync() const { sync_file_range(file_.get(), 0, 0, SYNC_FILE_RANGE_WRITE); }

// A link cannot replace a file, so an existing one is replaced by way of a hidden name.
void AtomicFile::Commit() {
  if (!is_direct_ && hidden_.empty() && !Link(path_)) {
    Check(errno == EEXIST);
    const fs::path hidden = HiddenNameBeside(path_);
    Check(Link(hidden));
    hidden_ = hidden;
  }
  Check(close(file_.release()) == 0);
  Check(hidden_.empty() || rename(hidden_.c_str(), path_.c_str()) == 0);
  hidden_.clear();
}

void AtomicFile::CommitChecked(const std::function<void(const fs::path&)>& check) {
  Require(!is_direct_, "cannot write ", path_.string(), ": it is not a regular file");
  Check(fsync(file_.get()) == 0);
  check(temporary_path());
  Commit();
}

void WriteFile(const fs::path& path, std::string_view bytes) {
  AtomicFile file(path);
  file.Append(bytes);
  file.Commit();
}

}  // namespace kiln
