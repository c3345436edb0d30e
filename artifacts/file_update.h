#pragma once

#include <optional>
#include <string>

#include "artifacts/atomic_file.h"

namespace kiln {

// An AtomicFile that writes nothing while the file in place has the same bytes. If all are the
// same, that file stays, and only its modification time changes.
class FileUpdate {
 public:
  explicit FileUpdate(std::filesystem::path path);

  void Append(std::string_view bytes);
  void Commit();

 private:
  // Fewer at the end of the file, and none if it cannot be read.
  std::string_view ReadOld(size_t offset, size_t size);
  void StartWriting();

  std::filesystem::path path_;
  kj::AutoCloseFd old_;
  size_t same_bytes_ = 0;
  std::string buffer_;
  std::optional<AtomicFile> new_;
};

}  // namespace kiln
