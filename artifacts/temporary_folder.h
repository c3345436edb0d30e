#pragma once

#include <filesystem>

namespace kiln {

// A new, hidden folder, which goes with this object.
class TemporaryFolder {
 public:
  // Makes `parent` if there is none. Throws a transient error.
  explicit TemporaryFolder(
      const std::filesystem::path& parent = std::filesystem::temp_directory_path());
  TemporaryFolder(const TemporaryFolder&) = delete;
  TemporaryFolder& operator=(const TemporaryFolder&) = delete;
  ~TemporaryFolder();

  const std::filesystem::path& path() const { return path_; }

 private:
  std::filesystem::path path_;
};

}  // namespace kiln
