#pragma once

#include <filesystem>
#include <string_view>

namespace kiln {

// A whole file, mapped read-only. The file must not be cut short while this lives.
class MappedFile {
 public:
  // Throws an invalid-input error that gives the cause but not the path.
  explicit MappedFile(const std::filesystem::path& path);
  MappedFile(const MappedFile&) = delete;
  MappedFile& operator=(const MappedFile&) = delete;
  ~MappedFile();

  std::string_view bytes() const { return bytes_; }

 private:
  std::string_view bytes_;
};

}  // namespace kiln
