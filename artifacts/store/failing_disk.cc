#include "artifacts/store/failing_disk.h"

#include <rocksdb/env.h>
#include <rocksdb/file_system.h>

#include <atomic>

namespace kiln::artifacts {
namespace {

using rocksdb::IODebugContext;
using rocksdb::IOOptions;
using rocksdb::IOStatus;

// Small, so that a short test flushes tables too.
constexpr size_t kWriteBufferBytes = size_t{64} << 10;

struct Countdown {
  bool Fails() {
    const int64_t now = left--;
    const bool fails = now <= 0 && now > -count;
    if (fails) failed = true;
    return fails;
  }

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
    if (!countdown_.Fails()) return target()->Append(data, options, context);
    target()->Append({data.data(), data.size() / 2}, options, context).PermitUncheckedError();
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

StoreOptions FailingDisk::options() const {
  return {kWriteBufferBytes, state_->environment.get()};
}

void FailingDisk::Fail(int64_t after, int64_t count) {
  state_->countdown.left = after;
  state_->countdown.count = count;
}

bool FailingDisk::has_failed() const { return state_->countdown.failed; }

}  // namespace kiln::artifacts
