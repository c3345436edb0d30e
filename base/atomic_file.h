#pragma once

#include <kj/io.h>

#include <filesystem>
#include <functional>
#include <string_view>

namespace kiln {

// A file that appears whole or not at all. Until Commit it has a temporary name, and destroying
// this object removes it. Failures are invalid-input errors that name the path.
class AtomicFile {
 public:
  // Opens the temporary file, and creates the parent folders of `path` if they are missing. If
  // `path` is a device or a pipe, it is written to directly, and so not atomically.
  explicit AtomicFile(std::filesystem::path path);
  AtomicFile(const AtomicFile&) = delete;
  AtomicFile& operator=(const AtomicFile&) = delete;
  ~AtomicFile();  // NOLINT(performance-noexcept-destructor): as its member's.

  void Append(std::string_view bytes);
  // Closes the file and renames it to its final path. It does not sync the bytes to the disk.
  void Commit();
  // Like Commit, but first syncs the bytes to the disk and calls `check` with the temporary path.
  // If `check` throws, the file is not committed. Throws if the path is a device or a pipe.
  void CommitChecked(const std::function<void(const std::filesystem::path&)>& check);

 private:
  void Check(bool succeeded) const;

  std::filesystem::path path_;
  std::filesystem::path temporary_;  // Empty for a device or a pipe, and after Commit.
  kj::AutoCloseFd file_;
};

// Creates or replaces the file at `path`, through an AtomicFile.
void WriteFile(const std::filesystem::path& path, std::string_view bytes);

}  // namespace kiln
