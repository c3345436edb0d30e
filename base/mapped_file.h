#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <string_view>

namespace kiln {

// Maps a whole file read-only. Another process may write to the file or truncate it at any time.
// Reading stays safe then, but gives other bytes or zeros, so call RequireUnchanged before acting
// on what was read. Errors give the cause but not the path.
class MappedFile {
 public:
  // A file of at most this size is copied into memory, which later changes do not reach. A larger
  // one keeps a descriptor open.
  static constexpr size_t kLargestCopied = size_t{64} << 10;

  // Throws an invalid-input error if `path` is not a regular file that can be mapped.
  explicit MappedFile(const std::filesystem::path& path);
  MappedFile(const MappedFile&) = delete;
  MappedFile& operator=(const MappedFile&) = delete;
  ~MappedFile();

  std::string_view bytes() const { return bytes_; }
  bool Holds(std::string_view part) const;
  // Takes the pages of `part` out of the process's memory, if it lies in this file. They stay
  // valid, and are mapped again if they are read.
  void Release(std::string_view part) const;

  // Returns whether the bytes may have changed since the file was opened. It goes by the file's
  // status, so setting its times counts as a change. Renaming, replacing, linking or removing the
  // file, and changing its owner or its mode, do not.
  bool MayHaveChanged() const;
  // Throws an invalid-input error if they may have.
  void RequireUnchanged() const;
  // Returns `parse(bytes())`. If the file changed meanwhile, it throws that error in place of the
  // result or of any other error.
  template <typename Parse>
  auto Read(const Parse& parse) const try {
    auto result = parse(bytes_);
    RequireUnchanged();
    return result;
  } catch (...) {
    RequireUnchanged();
    throw;
  }

  const std::filesystem::path& path() const;
  // Returns the StampOfFile that it had when it was opened. Returns nothing if it had changed so
  // shortly before that a further change might have left its times as they were.
  std::optional<uint64_t> LastingStamp() const;

  // The rest is for a reader that can verify the contents by itself.

  // Replaces the mapping by a private copy at the same address, apart from the whole pages inside
  // `part`. Other threads may read the bytes meanwhile.
  void CopyAllBut(std::string_view part);
  // Returns whether none of the bytes come from the file any longer.
  bool is_copy() const;
  // Returns whether the mapping has lost its pages, and reads as zeros.
  bool is_lost() const;
  // Returns a number that changes with every write, and with every change of the file's status. It
  // takes one system call.
  uint64_t Stamp() const;
  // Like Stamp, but it also waits for a write that is under way. The bytes stay as they are for as
  // long as Stamp returns the same number.
  uint64_t SettledStamp() const;
  // Returns the SettledStamp that the file had when it was opened.
  uint64_t first_stamp() const;
  // Closes the file's descriptor. The stamps then come from its name in `folder`, a descriptor that
  // must outlive this object, and stay the same once that name no longer leads to it.
  void WatchByName(int folder);

 private:
  struct State;

  std::unique_ptr<State> state_;
  std::string_view bytes_;
};

// Returns a number that depends on the size, the times and the inode of the file at `path`.
uint64_t StampOfFile(const std::filesystem::path& path);

}  // namespace kiln
