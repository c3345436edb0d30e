#include "artifacts/store/disk.h"

#include <fcntl.h>
#include <kj/io.h>
#include <rocksdb/env.h>
#include <sys/stat.h>
#include <unistd.h>

#include <memory>

namespace kiln::artifacts {
namespace {

namespace fs = std::filesystem;

constexpr const char* kReserveFile = "reserve";
constexpr uint64_t kLargestReserve = uint64_t{4} << 20;
constexpr uint64_t kReservePart = uint64_t{128} << 10;
// For more files than this, syncing the whole file system is quicker than syncing each.
constexpr size_t kMaxSeparateSyncs = 64;

rocksdb::EnvOptions FileOptions() {
  rocksdb::EnvOptions options;
  options.allow_fallocate = false;
  return options;
}

rocksdb::Status WriteAndClose(rocksdb::WritableFile& file, std::string_view bytes, bool sync) {
  rocksdb::Status status = file.Append(bytes);
  if (status.ok() && sync) status = file.Sync();
  return status.ok() ? file.Close() : status;
}

}  // namespace

Disk::Disk(fs::path folder, const StoreOptions& options, std::string what)
    : folder_(std::move(folder)), options_(options), what_(std::move(what)) {
  if (options_.environment == nullptr) options_.environment = rocksdb::Env::Default();
}

Error Disk::FullError() const {
  return Transient("the disk of the ", what_, " ", folder_.string(), " is full",
                   what_ == "store" ? Cat(": it must keep ", margin() >> 20,
                                          " MiB free; make room, or drop builds or tags and run "
                                          "kiln store gc")
                                    : "");
}

Error Disk::Failure(const fs::path& path, int number) const {
  if (number == ENOSPC || number == EDQUOT) return FullError();
  return Transient("the ", what_, " ", folder_.string(), " failed: ", path.string(), ": ",
                   std::generic_category().message(number));
}

void Disk::Check(const rocksdb::Status& status) const {
  if (status.IsNoSpace()) throw FullError();
  if (!status.ok())
    throw Transient("the ", what_, " ", folder_.string(), " failed: ", status.ToString());
}

void Disk::MakePrivateFolder(const fs::path& path) const {
  std::error_code error;
  fs::create_directories(folder_, error);
  struct stat above{};
  struct stat own{};
  const fs::path full = folder_ / path;
  if (stat(folder_.c_str(), &above) != 0) throw Failure(".", errno);
  const mode_t allowed = (above.st_mode & S_IWGRP) != 0 && (above.st_mode & S_IWOTH) == 0
                             ? S_IRWXU | S_IRWXG
                             : S_IRWXU;
  if ((mkdir(full.c_str(), allowed) != 0 && errno != EEXIST) || stat(full.c_str(), &own) != 0)
    throw Failure(path, errno);
  // Only the folder's owner can change its mode, and does so when it next opens the store.
  if ((own.st_mode & ACCESSPERMS & ~allowed) != 0)
    chmod(full.c_str(), own.st_mode & (allowed | S_ISGID));
}

std::optional<std::string> Disk::Read(const fs::path& path) const {
  const kj::AutoCloseFd file(open((folder_ / path).c_str(), O_RDONLY | O_CLOEXEC));
  struct stat status{};
  if (file.get() < 0 || fstat(file.get(), &status) != 0) {
    if (errno == ENOENT || errno == EIO) return std::nullopt;
    throw Failure(path, errno);
  }
  std::string bytes(status.st_size, '\0');
  for (size_t done = 0; done < bytes.size();) {
    const ssize_t count = read(file.get(), bytes.data() + done, bytes.size() - done);
    if (count == 0 || (count < 0 && errno == EIO)) return std::nullopt;
    if (count < 0 && errno != EINTR) throw Failure(path, errno);
    done += std::max<ssize_t>(count, 0);
  }
  return bytes;
}

void Disk::Write(const fs::path& path, std::string_view bytes) const {
  std::unique_ptr<rocksdb::WritableFile> file;
  rocksdb::Status status =
      options_.environment->NewWritableFile(folder_ / path, &file, FileOptions());
  if (status.ok()) status = WriteAndClose(*file, bytes, false);
  if (!status.ok()) unlink((folder_ / path).c_str());
  Check(status);
}

void Disk::Replace(const fs::path& path, std::string_view bytes) const {
  const fs::path temporary = path.string() + ".part";
  Write(temporary, bytes);
  Sync({temporary});
  Rename(temporary, path);
  Sync({path.parent_path()});
}

void Disk::Append(const fs::path& path, std::string_view bytes, Durability durability) const {
  std::unique_ptr<rocksdb::WritableFile> file;
  Check(options_.environment->ReopenWritableFile(folder_ / path, &file, FileOptions()));
  Check(WriteAndClose(*file, bytes, durability == Durability::kSurvivesTheMachine));
}

void Disk::Rename(const fs::path& from, const fs::path& to) const {
  const auto rename = [&] {
    return options_.environment->RenameFile(folder_ / from, folder_ / to);
  };
  if (rename().ok()) return;
  Check(options_.environment->CreateDirIfMissing((folder_ / to).parent_path()));
  Check(rename());
}

void Disk::Remove(const fs::path& path) const {
  std::error_code error;
  fs::remove_all(folder_ / path, error);
  if (error) throw Failure(path, error.value());
}

bool Disk::Has(const fs::path& path) const {
  std::error_code error;
  const bool exists = fs::exists(folder_ / path, error);
  if (error) throw Failure(path, error.value());
  return exists;
}

std::vector<std::string> Disk::List(const fs::path& path) const {
  std::vector<std::string> names;
  std::error_code error;
  for (fs::directory_iterator at(folder_ / path, error); !error && at != fs::directory_iterator();
       at.increment(error))
    names.push_back(at->path().filename());
  if (error && error.value() != ENOENT) throw Failure(path, error.value());
  return names;
}

void Disk::Sync(const std::vector<fs::path>& paths) const {
  const auto sync = [&](const fs::path& path, int (*call)(int)) {
    const kj::AutoCloseFd file(open((folder_ / path).c_str(), O_RDONLY | O_CLOEXEC));
    if (file.get() < 0 ? errno != ENOENT : call(file.get()) != 0) throw Failure(path, errno);
  };
  if (paths.size() > kMaxSeparateSyncs) return sync(paths.back().parent_path(), syncfs);
  for (const fs::path& path : paths) sync(path, fsync);
}

void Disk::Uncache(const fs::path& path) const {
  const kj::AutoCloseFd file(open((folder_ / path).c_str(), O_RDONLY | O_CLOEXEC));
  if (file.get() >= 0) posix_fadvise(file.get(), 0, 0, POSIX_FADV_DONTNEED);
}

uint64_t Disk::FreeBytes() const {
  uint64_t bytes = 0;
  Check(options_.environment->GetFreeSpace(folder_, &bytes));
  return bytes;
}

// Two write buffers may be both in the log and on their way into tables.
uint64_t Disk::margin() const { return 4 * options_.write_buffer_bytes; }

uint64_t Disk::Shortfall(uint64_t bytes) const {
  const uint64_t needed = bytes + margin();
  return needed - std::min(needed, FreeBytes());
}

bool Disk::ReleaseReserve() const {
  std::error_code error;
  const uint64_t bytes = fs::file_size(folder_ / kReserveFile, error);
  if (error || bytes == 0) return false;
  fs::resize_file(folder_ / kReserveFile, bytes - std::min(bytes, kReservePart), error);
  return !error;
}

void Disk::RestoreReserve() const {
  const uint64_t bytes = std::min(kLargestReserve, margin());
  std::error_code missing;
  if (fs::file_size(folder_ / kReserveFile, missing) == bytes || Shortfall(bytes) > 0) return;
  const kj::AutoCloseFd file(
      open((folder_ / kReserveFile).c_str(), O_WRONLY | O_CREAT | O_CLOEXEC, S_IRUSR | S_IWUSR));
  // If this fails, the next call tries again.
  if (file.get() >= 0) posix_fallocate(file.get(), 0, static_cast<off_t>(bytes));
}

}  // namespace kiln::artifacts
