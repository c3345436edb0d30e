#include "artifacts/file_update.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>

#include "protocol/error.h"

namespace kiln {
namespace {

constexpr size_t kPieceBytes = size_t{128} << 10;

}  // namespace

FileUpdate::FileUpdate(std::filesystem::path path)
    : path_(std::move(path)), buffer_(kPieceBytes, '\0') {
  if (std::error_code ignored; std::filesystem::is_regular_file(path_, ignored))
    old_ = kj::AutoCloseFd(open(path_.c_str(), O_RDONLY | O_CLOEXEC));
  if (old_.get() < 0) StartWriting();
}

std::string_view FileUpdate::ReadOld(size_t offset, size_t size) {
  const ssize_t got =
      pread(old_.get(), buffer_.data(), std::min(size, kPieceBytes), static_cast<off_t>(offset));
  return {buffer_.data(), static_cast<size_t>(std::max<ssize_t>(got, 0))};
}

void FileUpdate::StartWriting() {
  AtomicFile& file = new_.emplace(path_);
  for (size_t done = 0; done < same_bytes_;) {
    const std::string_view piece = ReadOld(done, same_bytes_ - done);
    Require(!piece.empty(), "cannot write ", path_.string(), ": it was cut short meanwhile");
    file.Append(piece);
    done += piece.size();
  }
}

void FileUpdate::Append(std::string_view bytes) {
  while (!new_ && !bytes.empty()) {
    const std::string_view old = ReadOld(same_bytes_, bytes.size());
    if (old.empty() || !bytes.starts_with(old)) {
      StartWriting();
    } else {
      same_bytes_ += old.size();
      bytes.remove_prefix(old.size());
    }
  }
  if (new_) new_->Append(bytes);
}

void FileUpdate::Commit() {
  // The time changes for the sake of tools such as make.
  if (!new_ && (!ReadOld(same_bytes_, 1).empty() || futimens(old_.get(), nullptr) != 0))
    StartWriting();
  if (new_) new_->Commit();
}

}  // namespace kiln
