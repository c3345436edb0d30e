#include "base/mapped_file.h"

#include <fcntl.h>
#include <kj/io.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <chrono>
#include <cstring>
#include <ctime>
#include <thread>

#include "base/checksum.h"
#include "base/error.h"
#include "base/fault_guard.h"

namespace kiln {
namespace {

// The longest tick of the coarse clock, from which the kernel takes the times of files.
constexpr std::chrono::milliseconds kLongestTick(10);
// The longest tick of a file system that keeps no fractions of a second, which is FAT's.
constexpr std::chrono::seconds kLongestWholeTick(2);

std::chrono::nanoseconds DurationOf(const timespec& time) {
  return std::chrono::seconds(time.tv_sec) + std::chrono::nanoseconds(time.tv_nsec);
}

// A status that cannot be read is all zeros, and so differs from the earlier ones.
struct stat StatusOf(int file) {
  struct stat status{};
  fstat(file, &status);
  return status;
}

// A write sets the file's times before it copies its data. Before Linux 6.13 it also leaves them as
// they are if the clock has not ticked since the last change. So this waits for the next tick, and
// then for the lock that a write holds: seeking takes that on ext4 and tmpfs, and reading on XFS.
struct stat SettledStatusOf(int file) {
  const struct stat status = StatusOf(file);
  for (timespec now{}; clock_gettime(CLOCK_REALTIME_COARSE, &now) == 0;
       std::this_thread::sleep_for(std::chrono::microseconds(500))) {
    const std::chrono::nanoseconds ahead = DurationOf(status.st_ctim) - DurationOf(now);
    if (ahead.count() < 0 || ahead > 2 * kLongestTick) break;
  }
  char byte = 0;
  lseek(file, 0, SEEK_DATA);
  [[maybe_unused]] const ssize_t read = pread(file, &byte, 1, 0);
  return status;
}

uint64_t StampOf(const struct stat& status) {
  const std::array<int64_t, 6> facts = {
      status.st_size,        status.st_mtim.tv_sec,  status.st_mtim.tv_nsec,
      status.st_ctim.tv_sec, status.st_ctim.tv_nsec, static_cast<int64_t>(status.st_ino)};
  return ChecksumOf({reinterpret_cast<const char*>(facts.data()), sizeof(facts)});
}

size_t PageFloor(size_t offset) { return offset - offset % getpagesize(); }
size_t PageCeiling(size_t offset) { return PageFloor(offset + getpagesize() - 1); }

void ReplaceByCopy(std::string_view pages) {
  if (pages.empty()) return;
  void* copy =
      mmap(nullptr, pages.size(), PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (copy == MAP_FAILED) throw Transient("cannot copy the file: ", ErrnoText());
  std::memcpy(copy, pages.data(), pages.size());
  if (mprotect(copy, pages.size(), PROT_READ) == 0 &&
      mremap(copy, pages.size(), pages.size(), MREMAP_MAYMOVE | MREMAP_FIXED, pages.data()) !=
          MAP_FAILED)
    return;
  const std::string cause = ErrnoText();
  munmap(copy, pages.size());
  throw Transient("cannot copy the file: ", cause);
}

}  // namespace

struct MappedFile::State {
  ~State() noexcept {
    guard.Cover({});
    if (!pages.empty()) munmap(const_cast<char*>(pages.data()), pages.size());
  }

  std::filesystem::path path;
  kj::AutoCloseFd file;  // A small file is closed once it has been copied.
  int folder = -1;       // Where to look for a large one that has been closed.
  std::string name;
  struct stat opened{};
  timespec time_of_opening{};  // By the coarse clock, and before the first byte was read.
  bool changed_while_copied = false;
  std::string_view pages;
  // The pages between these two offsets come from the file, unless `is_copy` is set.
  size_t shared_start = 0;
  size_t shared_end = 0;
  std::atomic<bool> is_copy = false;
  FaultGuard guard;
};

MappedFile::MappedFile(const std::filesystem::path& path) : state_(std::make_unique<State>()) {
  State& state = *state_;
  state.path = path;
  // Without O_NONBLOCK, opening a named pipe would wait for a writer.
  state.file = kj::AutoCloseFd(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  if (state.file.get() < 0 || fstat(state.file.get(), &state.opened) != 0) {
    throw InvalidInput("cannot open the file: ", ErrnoText());
  }
  Require(S_ISREG(state.opened.st_mode), "not a regular file");
  if (state.opened.st_size > kLargestCopied) state.opened = SettledStatusOf(state.file.get());
  clock_gettime(CLOCK_REALTIME_COARSE, &state.time_of_opening);
  const size_t size = state.opened.st_size;
  if (size > 0) {
    const void* start = mmap(nullptr, size, PROT_READ, MAP_PRIVATE, state.file.get(), 0);
    if (start == MAP_FAILED) throw InvalidInput("cannot map the file: ", ErrnoText());
    state.shared_end = PageCeiling(size);
    state.pages = {static_cast<const char*>(start), state.shared_end};
    state.guard.Cover(state.pages);
    bytes_ = state.pages.substr(0, size);
  }
  if (size > kLargestCopied) return;
  CopyAllBut({});
  state.changed_while_copied = MayHaveChanged();
  state.file = nullptr;
}

MappedFile::~MappedFile() = default;

bool MappedFile::Holds(std::string_view part) const {
  return reinterpret_cast<uintptr_t>(part.data()) - reinterpret_cast<uintptr_t>(bytes_.data()) <
         bytes_.size();
}

// Only pages that come from the file can be dropped, since a copy would come back as zeros.
void MappedFile::Release(std::string_view part) const {
  if (!Holds(part) || is_copy()) return;
  const size_t offset = part.data() - bytes_.data();
  const size_t start = std::max(PageFloor(offset), state_->shared_start);
  const size_t end = std::min(offset + part.size(), state_->shared_end);
  if (start < end) madvise(const_cast<char*>(bytes_.data()) + start, end - start, MADV_DONTNEED);
}

// A writer can put the modification time back, as `cp -p` may, but not the time of the last change
// of status. So a new time of that kind counts as a write unless something else accounts for it.
bool MappedFile::MayHaveChanged() const {
  if (state_->file.get() < 0) return state_->changed_while_copied;
  const struct stat& then = state_->opened;
  const struct stat now = StatusOf(state_->file.get());
  if (is_lost() || now.st_size != then.st_size || now.st_mtim.tv_sec != then.st_mtim.tv_sec ||
      now.st_mtim.tv_nsec != then.st_mtim.tv_nsec)
    return true;
  struct stat named{};
  return StampOf(now) != StampOf(then) && now.st_mode == then.st_mode &&
         now.st_uid == then.st_uid && now.st_gid == then.st_gid && now.st_nlink == then.st_nlink &&
         stat(state_->path.c_str(), &named) == 0 && named.st_ino == then.st_ino;
}

void MappedFile::RequireUnchanged() const {
  Require(!MayHaveChanged(), "the file changed while it was being read; try again");
}

void MappedFile::CopyAllBut(std::string_view part) {
  State& state = *state_;
  if (is_copy()) return;
  const size_t offset = Holds(part) ? part.data() - bytes_.data() : 0;
  const size_t start = std::max(PageCeiling(offset), state.shared_start);
  const size_t end = std::min(PageFloor(offset + part.size()), state.shared_end);
  const auto between = [&](size_t from, size_t to) { return state.pages.substr(from, to - from); };
  if (start >= end) {
    // The guard stays, because another thread may have faulted on these pages just now.
    ReplaceByCopy(between(state.shared_start, state.shared_end));
    state.is_copy = true;
    return;
  }
  ReplaceByCopy(between(state.shared_start, start));
  ReplaceByCopy(between(end, state.shared_end));
  state.shared_start = start;
  state.shared_end = end;
  state.guard.Cover(between(start, end));
}

bool MappedFile::is_copy() const { return state_->is_copy; }
bool MappedFile::is_lost() const { return state_->guard.faulted(); }

const std::filesystem::path& MappedFile::path() const { return state_->path; }

std::optional<uint64_t> MappedFile::LastingStamp() const {
  const timespec& changed = state_->opened.st_ctim;
  const std::chrono::nanoseconds tick = changed.tv_nsec == 0 ? kLongestWholeTick : kLongestTick;
  if (DurationOf(state_->time_of_opening) - DurationOf(changed) <= tick) return std::nullopt;
  return first_stamp();
}

uint64_t MappedFile::Stamp() const {
  if (state_->folder < 0) return StampOf(StatusOf(state_->file.get()));
  struct stat named{};
  fstatat(state_->folder, state_->name.c_str(), &named, 0);
  return named.st_ino == state_->opened.st_ino ? StampOf(named) : 0;
}

uint64_t MappedFile::SettledStamp() const {
  if (state_->folder < 0) return StampOf(SettledStatusOf(state_->file.get()));
  const kj::AutoCloseFd file(
      openat(state_->folder, state_->name.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  const struct stat named = SettledStatusOf(file.get());
  return named.st_ino == state_->opened.st_ino ? StampOf(named) : Stamp();
}

uint64_t MappedFile::first_stamp() const { return StampOf(state_->opened); }

void MappedFile::WatchByName(int folder) {
  state_->folder = folder;
  state_->name = state_->path.filename();
  state_->file = nullptr;
}

uint64_t StampOfFile(const std::filesystem::path& path) {
  struct stat status{};
  stat(path.c_str(), &status);
  return StampOf(status);
}

}  // namespace kiln
