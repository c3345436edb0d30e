#pragma once

#include <kj/io.h>

#include <filesystem>
#include <functional>
#include <string_view>

namespace kiln {

// A file that appears whole or not at all. Until Commit it has no name, so even a process that is
// killed leaves nothing behind. On a file system that has no such files, such as NFS, it has a
// hidden name, which the destructor removes. Failures are invalid-input errors that name the path.
class AtomicFile {
 public:
  // Opens the temporary file, and creates the parent folders of `path` if they are missing. If
  // `path` is a device or a pipe, it is written to directly, and so not atomically.
  explicit AtomicFile(std::filesystem::path path);
  AtomicFile(const AtomicFile&) = delete;
  AtomicFile& operator=(const AtomicFile&) = delete;
  ~AtomicFile();  // NOLINT(performance-noexcept-destructor): as its member's.

  void Append(std::string_view bytes);
  // Has the disk start on what has been appended, so that CommitChecked waits less for it.
  void StartSync() const;
  // Returns a path by which this process can read what has been appended, until Commit.
  std::filesystem::path temporary_path() const;
  // Changes the file's final name, within the same folder.
  void Rename(const std::filesystem::path& name) { path_.replace_filename(name); }
  // Closes the file and gives it its final path. It does not sync the bytes to the disk.
  void Commit();
  // Like Commit, but first syncs the bytes to the disk and calls `check` with the temporary path.
  // If `check` throws, the file is not committed. Throws if the path is a device or a pipe.
  void CommitChecked(const std::function<void(const std::filesystem::path&)>& check);

 private:
  void Check(bool succeeded) const;
  // Gives a file that has no name the name `path`. Returns false if that fails.
  bool Link(const std::filesystem::path& path) const;

  std::filesystem::path path_;
  bool is_direct_ = false;        // Whether the path is a device or a pipe.
  std::filesystem::path hidden_;  // The file's temporary name, while it has one.
  kj::AutoCloseFd file_;
};

// Creates or replaces the file at `path`, through an AtomicFile.
void WriteFile(const std::filesystem::path& path, std::string_view bytes);

}  // namespace kiln
