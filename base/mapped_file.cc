#include "base/mapped_file.h"

#include <fcntl.h>
#include <kj/io.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cstdint>

#include "base/error.h"

namespace kiln {

MappedFile::MappedFile(const std::filesystem::path& path) {
  // Without O_NONBLOCK, opening a named pipe would wait for a writer.
  const kj::AutoCloseFd file(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  struct stat status{};
  if (file.get() < 0 || fstat(file.get(), &status) != 0) {
    throw InvalidInput("cannot open the file: ", ErrnoText());
  }
  Require(S_ISREG(status.st_mode), "not a regular file");
  if (status.st_size == 0) return;
  const void* start = mmap(nullptr, status.st_size, PROT_READ, MAP_PRIVATE, file.get(), 0);
  if (start == MAP_FAILED) throw InvalidInput("cannot map the file: ", ErrnoText());
  bytes_ = {static_cast<const char*>(start), static_cast<size_t>(status.st_size)};
}

bool MappedFile::Holds(std::string_view part) const {
  return reinterpret_cast<uintptr_t>(part.data()) - reinterpret_cast<uintptr_t>(bytes_.data()) <
         bytes_.size();
}

void MappedFile::Release(std::string_view part) const {
  if (!Holds(part)) return;
  const size_t in_page = reinterpret_cast<uintptr_t>(part.data()) % sysconf(_SC_PAGESIZE);
  madvise(const_cast<char*>(part.data()) - in_page, part.size() + in_page, MADV_DONTNEED);
}

MappedFile::~MappedFile() {
  if (!bytes_.empty()) munmap(const_cast<char*>(bytes_.data()), bytes_.size());
}

}  // namespace kiln
