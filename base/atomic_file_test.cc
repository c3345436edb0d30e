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

TEST(AtomicFile, HasNoNameUntilItIsCommitted) {
  const fs::path path = fs::path(testing::TempDir()) / "unnamed/file";
  AtomicFile file(path);
  file.Append("new");
  EXPECT_TRUE(fs::is_empty(path.parent_path()));
  WriteFile(path, "another");
  file.CommitChecked([](const fs::path& temporary) { EXPECT_EQ(fs::file_size(temporary), 3); });
  EXPECT_EQ(fs::file_size(path), 3);
  EXPECT_EQ(std::distance(fs::directory_iterator(path.parent_path()), fs::directory_iterator()), 1);
}

}  // namespace
}  // namespace kiln
