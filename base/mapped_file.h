#pragma once

#include <filesystem>
#include <string_view>

namespace kiln {

// Maps a whole file read-only. The file must not be truncated while this object exists.
class MappedFile {
 public:
  // Throws an invalid-input error if `path` is not a regular file that can be mapped. The message
  // gives the cause but not the path.
  explicit MappedFile(const std::filesystem::path& path);
  MappedFile(const MappedFile&) = delete;
  MappedFile& operator=(const MappedFile&) = delete;
  ~MappedFile();

  std::string_view bytes() const { return bytes_; }
  bool Holds(std::string_view part) const;
  // Takes the pages of `part` out of the process's memory, if it lies in this file. They stay
  // valid, and are mapped again if they are read.
  void Release(std::string_view part) const;

 private:
  std::string_view bytes_;
};

}  // namespace kiln
