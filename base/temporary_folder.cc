#include "base/temporary_folder.h"

#include <cstdlib>

#include "base/error.h"

namespace kiln {

TemporaryFolder::TemporaryFolder(const std::filesystem::path& parent) {
  std::error_code ignored;
  std::filesystem::create_directories(parent, ignored);
  std::string name = parent / ".kiln-XXXXXX";
  if (mkdtemp(name.data()) == nullptr)
    throw Transient("cannot make a folder like ", name, ": ", ErrnoText());
  path_ = name;
}

TemporaryFolder::~TemporaryFolder() {
  std::error_code ignored;
  std::filesystem::remove_all(path_, ignored);
}

}  // namespace kiln
