#include "base/atomic_file.h"

#include <fcntl.h>
#include <unistd.h>

#include <random>

#include "base/error.h"

namespace kiln {

namespace fs = std::filesystem;

AtomicFile::AtomicFile(fs::path path) : path_(std::move(path)) {
  std::error_code ignored;  // If anything here fails, opening the file reports the cause.
  if (const fs::file_status status = fs::status(path_, ignored);
      fs::exists(status) && !fs::is_regular_file(status)) {
    file_ = kj::AutoCloseFd(open(path_.c_str(), O_WRONLY | O_CLOEXEC));
  } else {
    if (fs::is_regular_file(status)) path_ = fs::canonical(path_);
    fs::create_directories(path_.parent_path(), ignored);
    temporary_ = path_.parent_path() / Cat(".kiln-", getpid(), "-", std::random_device()());
    file_ =
        kj::AutoCloseFd(open(temporary_.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666));
  }
  Check(file_.get() >= 0);
}

AtomicFile::~AtomicFile() {
  if (!temporary_.empty()) unlink(temporary_.c_str());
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

void AtomicFile::Commit() {
  Check(close(file_.release()) == 0);
  Check(temporary_.empty() || rename(temporary_.c_str(), path_.c_str()) == 0);
  temporary_.clear();
}

void AtomicFile::CommitChecked(const std::function<void(const fs::path&)>& check) {
  Require(!temporary_.empty(), "cannot write ", path_.string(), ": it is not a regular file");
  Check(fsync(file_.get()) == 0);
  check(temporary_);
  Commit();
}

void WriteFile(const fs::path& path, std::string_view bytes) {
  AtomicFile file(path);
  file.Append(bytes);
  file.Commit();
}

}  // namespace kiln
