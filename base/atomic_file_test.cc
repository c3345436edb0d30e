#include "base/atomic_file.h"

#include <gtest/gtest.h>

namespace kiln {
namespace {

namespace fs = std::filesystem;

TEST(AtomicFile, LeavesTheOldFileAndNothingElseUnlessCommitted) {
  const fs::path path = fs::path(testing::TempDir()) / "atomic/file";
  WriteFile(path, "old");
  AtomicFile(path).Append("abandoned");
  EXPECT_EQ(fs::file_size(path), 3);
  EXPECT_EQ(std::distance(fs::directory_iterator(path.parent_path()), fs::directory_iterator()), 1);
}

}  // namespace
}  // namespace kiln
