#include "artifacts/store/failing_disk.h"

#include <rocksdb/env.h>
#include <rocksdb/file_system.h>
#include <sys/stat.h>

#include <algorithm>
#include <atomic>

namespace kiln::artifacts {
namespace {

using rocksdb::IODebugContext;
using rocksdb::IOOptions;
using rocksdb::IOStatus;

// Small, so that a short test flushes tables too.
constexpr size_t kWriteBufferBytes = size_t{64} << 10;
constexpr uint64_t kNoLimit = uint64_t{1} << 60;

struct Countdown {
  // `bytes` is the space that the operation needs.
  bool Fails(uint64_t bytes = 0) {
    if (left_until_full-- == 0) size = FailingDisk::SpaceOf(folder);
    const int64_t now = left--;
    const bool fails = (now <= 0 && now > -count) || bytes > FreeBytes();
    if (fails) failed = true;
    return fails;
  }

  uint64_t FreeBytes() const {
    return size == kNoLimit ? kNoLimit : size - std::min(size.load(), FailingDisk::SpaceOf(folder));
  }

  std::filesystem::path folder;
  std::atomic<uint64_t> size = kNoLimit;
  std::atomic<int64_t> left_until_full = -1;
  std::atomic<int64_t> left = 0;
  std::atomic<int64_t> count = 0;
  std::atomic<bool> failed = false;
};

class File : public rocksdb::FSWritableFileOwnerWrapper {
 public:
  File(std::unique_ptr<rocksdb::FSWritableFile> file, Countdown& countdown)
      : FSWritableFileOwnerWrapper(std::move(file)), countdown_(countdown) {}

  IOStatus Append(const rocksdb::Slice& data, const IOOptions& options,
                  IODebugContext* context) override {
    if (!countdown_.Fails(data.size())) return target()->Append(data, options, context);
    target()
        ->Append({data.data(), std::min(data.size() / 2, countdown_.FreeBytes())}, options, context)
        .PermitUncheckedError();
    return IOStatus::NoSpace();
  }
  IOStatus Append(const rocksdb::Slice& data, const IOOptions& options,
                  const rocksdb::DataVerificationInfo& /*checksum*/,
                  IODebugContext* context) override {
    return Append(data, options, context);
  }
  IOStatus Sync(const IOOptions& /*options*/, IODebugContext* /*context*/) override {
    return countdown_.Fails() ? IOStatus::IOError("sync") : IOStatus::OK();
  }
  IOStatus Fsync(const IOOptions& options, IODebugContext* context) override {
    return Sync(options, context);
  }

 private:
  Countdown& countdown_;
};

class FileSystem : public rocksdb::FileSystemWrapper {
 public:
  explicit FileSystem(Countdown& countdown)
      : FileSystemWrapper(rocksdb::FileSystem::Default()), countdown_(countdown) {}

  const char* Name() const override { return "FailingDisk"; }

  IOStatus NewWritableFile(const std::string& name, const rocksdb::FileOptions& options,
                           std::unique_ptr<rocksdb::FSWritableFile>* file,
                           IODebugContext* context) override {
    if (countdown_.Fails()) return IOStatus::NoSpace();
    IOStatus status = target()->NewWritableFile(name, options, file, context);
    if (status.ok()) *file = std::make_unique<File>(std::move(*file), countdown_);
    return status;
  }
  IOStatus ReopenWritableFile(const std::string& name, const rocksdb::FileOptions& options,
                              std::unique_ptr<rocksdb::FSWritableFile>* file,
                              IODebugContext* context) override {
    IOStatus status = target()->ReopenWritableFile(name, options, file, context);
    if (status.ok()) *file = std::make_unique<File>(std::move(*file), countdown_);
    return status;
  }
  IOStatus GetFreeSpace(const std::string& /*path*/, const IOOptions& /*options*/, uint64_t* bytes,
                        IODebugContext* /*context*/) override {
    *bytes = countdown_.FreeBytes();
    return IOStatus::OK();
  }
  IOStatus RenameFile(const std::string& from, const std::string& to, const IOOptions& options,
                      IODebugContext* context) override {
    return countdown_.Fails() ? IOStatus::IOError("rename")
                              : target()->RenameFile(from, to, options, context);
  }

 private:
  Countdown& countdown_;
};

}  // namespace

struct FailingDisk::State {
  Countdown countdown;
  std::unique_ptr<rocksdb::Env> environment =
      rocksdb::NewCompositeEnv(std::make_shared<FileSystem>(countdown));
};

FailingDisk::FailingDisk() : state_(std::make_unique<State>()) {}
FailingDisk::~FailingDisk() = default;

StoreOptions FailingDisk::options() const { return {kWriteBufferBytes, state_->environment.get()}; }

void FailingDisk::Fail(int64_t after, int64_t count) {
  state_->countdown.left = after;
  state_->countdown.count = count;
}

void FailingDisk::Limit(const std::filesystem::path& folder, uint64_t bytes) {
  if (state_->countdown.folder != folder) state_->countdown.folder = folder;
  state_->countdown.left_until_full = -1;
  state_->countdown.size = bytes;
}

void FailingDisk::Fill(const std::filesystem::path& folder, int64_t after) {
  Limit(folder, kNoLimit);
  state_->countdown.left_until_full = after;
}

uint64_t FailingDisk::SpaceOf(const std::filesystem::path& folder) {
  uint64_t bytes = 0;
  std::error_code gone;
  for (const auto& file : std::filesystem::directory_iterator(folder, gone)) {
    struct stat status{};
    if (stat(file.path().c_str(), &status) != 0) continue;
    bytes += S_ISDIR(status.st_mode) ? SpaceOf(file)
                                     : std::min(status.st_size, status.st_blocks * S_BLKSIZE);
  }
  return bytes;
}

bool FailingDisk::is_limited() const { return state_->countdown.size != kNoLimit; }
bool FailingDisk::has_failed() const { return state_->countdown.failed; }

}  // namespace kiln::artifacts
