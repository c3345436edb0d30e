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
  // Creates the folders above it too.
  explicit AtomicFile(std::filesystem::path path);
  AtomicFile(const AtomicFile&) = delete;
  AtomicFile& operator=(const AtomicFile&) = delete;
  ~AtomicFile();  // NOLINT(performance-noexcept-destructor): as its member's.

  void Append(std::string_view bytes);
  void Commit();
  // The same, once the bytes are on the disk and `check` has seen them under the temporary name.
  void CommitChecked(const std::function<void(const std::filesystem::path&)>& check);

 private:
  void Check(bool succeeded) const;

  std::filesystem::path path_;
  std::filesystem::path
      temporary_;  // Empty if the path is a device or a pipe, which is written to.
  kj::AutoCloseFd file_;
};

void WriteFile(const std::filesystem::path& path, std::string_view bytes);

}  // namespace kiln
