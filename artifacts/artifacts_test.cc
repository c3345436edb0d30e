#include <gmock/gmock.h>

#include <random>

#include "artifacts/atomic_file.h"
#include "artifacts/digest.h"
#include "artifacts/pack.h"
#include "protocol/message.h"

namespace kiln {
namespace {

namespace fs = std::filesystem;

TEST(Digest, IsSha256) {
  EXPECT_EQ(DigestOf("abc").Hex(),
            "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad");
}

TEST(AtomicFile, LeavesTheOldFileAndNothingElseUnlessCommitted) {
  const fs::path path = fs::path(testing::TempDir()) / "atomic/file";
  WriteFile(path, "old");
  AtomicFile(path).Append("abandoned");
  EXPECT_EQ(fs::file_size(path), 3);
  EXPECT_EQ(std::distance(fs::directory_iterator(path.parent_path()), fs::directory_iterator()), 1);
}

TEST(Pack, FollowsItsDefinition) {
  const std::string source = "abcdefghijklmnopqrstuvwxyz";
  for (unsigned seed = 0; seed < 2000; ++seed) {
    std::mt19937 random(seed);
    const auto below = [&](int limit) { return static_cast<int64_t>(random() % limit); };
    const std::vector<int64_t> extents = {below(4), 1 + below(3), 1 + below(5)};
    const std::vector<int64_t> strides = {below(9) - 2, below(6), below(4) - 1};
    Draft<schema::Packing> packing;
    Fill(packing->initExtents(3), extents);
    Fill(packing->initStrides(3), strides);
    packing->setStart(below(6) - 2);
    std::string expected;
    for (int64_t k = 0; k < extents[0] * extents[1] * extents[2]; ++k) {
      const int64_t at = packing->getStart() + k / extents[2] / extents[1] * strides[0] +
                         k / extents[2] % extents[1] * strides[1] + k % extents[2] * strides[2];
      expected += at >= 0 && at < 13 ? source.substr(2 * at, 2) : std::string(2, '\0');
    }
    std::string packed;
    Pack(source, 2, *packing, [&](std::string_view piece) { packed += piece; });
    ASSERT_EQ(packed, expected) << seed;
  }
}

}  // namespace

}  // namespace kiln
