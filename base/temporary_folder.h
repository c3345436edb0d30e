#pragma once

#include <filesystem>

namespace kiln {

// A new hidden folder, which is removed with all its contents when this object is destroyed.
class TemporaryFolder {
 public:
  // Creates the folder inside `parent`, and `parent` too if it is missing. Throws a transient error
  // on failure.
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
