#include <gmock/gmock.h>

#include <random>

#include "artifacts/bundle/bundle_writer.h"
#include "artifacts/bundle/pack.h"
#include "base/atomic_file.h"
#include "base/digest.h"
#include "base/mapped_file.h"
#include "base/message.h"
#include "protocol/bundle/bundle_layout.h"

namespace kiln::artifacts {
namespace {

namespace fs = std::filesystem;

std::string RandomBytes(size_t size, std::mt19937& random) {
  std::string bytes(size, '\0');
  for (char& byte : bytes) byte = static_cast<char>(random());
  return bytes;
}

TEST(WriteBundle, KeepsTheFileJustWhenItIsTheSame) {
  const fs::path path = fs::path(testing::TempDir()) / "update/file";
  for (unsigned seed = 0; seed < 60; ++seed) {
    std::mt19937 random(seed);
    std::string weight = RandomBytes(1 + random() % 300'000, random);
    Draft<schema::Manifest> manifest;
    manifest->initBundle();
    manifest->setWeightBytes(protocol::AlignUp(weight.size()));
    manifest->initRecipes(1)[0].initSource().setElementBytes(1);
    manifest->getRecipes()[0].getSource().setElements(weight.size());
    const BundleInputs inputs{.weight = [&](auto) { return std::string_view(weight); },
                              .source_digest = [&] { return DigestOf(weight); }};
    WriteBundle(*manifest, inputs, path);
    std::string old(MappedFile(path).bytes());
    if (seed % 6 == 1) old[random() % old.size()] ^= 1;
    if (seed % 6 == 2) old.resize(random() % old.size());
    if (seed % 6 == 3) old += std::string(96, 's');
    if (seed % 6 == 4) weight[random() % weight.size()] ^= 1;
    if (seed % 6 == 5) manifest->getBundle().setAssembly(AsData("another"));
    WriteFile(path, old);
    const fs::path link = path.parent_path() / Cat(seed);
    fs::create_hard_link(path, link);
    const fs::file_time_type before = fs::last_write_time(path) - std::chrono::hours(1);
    fs::last_write_time(path, before);

    const std::optional<Digest> wanted =
        WriteBundle(*manifest, inputs, path.parent_path() / Cat(seed, ".new"));
    ASSERT_EQ(WriteBundle(*manifest, inputs, path), wanted) << seed;
    ASSERT_TRUE(DigestOf(MappedFile(path).bytes()) == wanted && MappedFile(link).bytes() == old)
        << seed;
    ASSERT_EQ(fs::equivalent(path, link), seed % 6 == 0) << seed;
    ASSERT_GT(fs::last_write_time(path), before) << seed;
  }
}

TEST(WriteBundle, WritesWeightsOfAnySizeAndReturnsTheDigestIfItIsWanted) {
  const fs::path path = fs::path(testing::TempDir()) / "digest.kiln";
  const std::vector<size_t> sizes = {0, 1000, 9'000'001, 3, kPackedPieceBytes, 300'000, 64};
  std::mt19937 random(sizes.size());
  Draft<schema::Manifest> manifest;
  manifest->initBundle();
  auto recipes = manifest->initRecipes(sizes.size());
  std::vector<std::string> weights;
  std::string expected;
  for (uint32_t i = 0; i < sizes.size(); ++i) {
    recipes[i].setOffset(expected.size());
    schema::WeightSource::Builder source = recipes[i].initSource();
    source.setModel(i);
    source.setElementBytes(1);
    source.setElements(sizes[i]);
    const std::string& weight = weights.emplace_back(RandomBytes(sizes[i], random));
    expected += i % 2 == 0 ? std::string(weight.rbegin(), weight.rend()) : weight;
    expected.resize(protocol::AlignUp(expected.size()));
    if (i % 2 == 1) continue;
    schema::Packing::Builder backwards = recipes[i].initPacking();
    backwards.setStart(std::ssize(weight) - 1);
    backwards.initExtents(1).set(0, std::ssize(weight));
    backwards.initStrides(1).set(0, -1);
  }
  manifest->setWeightBytes(expected.size());
  BundleInputs inputs{[&](auto source) { return std::string_view(weights[source.getModel()]); }};
  const std::optional<Digest> digest = WriteBundle(*manifest, inputs, path);
  inputs.hashes = false;
  EXPECT_EQ(WriteBundle(*manifest, inputs, path), std::nullopt);
  const MappedFile file(path);
  EXPECT_EQ(digest, DigestOf(file.bytes()));
  EXPECT_TRUE(protocol::BundleLayout(file.bytes()).weights == expected);
}

TEST(Pack, FollowsItsDefinition) {
  for (unsigned seed = 0; seed < 2000; ++seed) {
    std::mt19937 random(seed);
    const auto below = [&](int limit) { return static_cast<int64_t>(random() % limit); };
    const int bytes = 1 << below(4);
    const int64_t elements = below(200);
    const std::string source = RandomBytes(elements * bytes, random);
    const std::vector<int64_t> extents = {below(4), 1 + below(seed % 2 == 0 ? 3 : 40),
                                          1 + below(seed % 100 == 1 ? 20'000 : 5)};
    const std::vector<int64_t> strides = {below(9) - 2, below(7) - 1, below(5) - 1};
    Draft<schema::Packing> packing;
    Fill(packing->initExtents(3), extents);
    Fill(packing->initStrides(3), strides);
    const int64_t start = below(30) - 2;
    packing->setStart(start);
    std::string expected;
    for (int64_t k = 0; k < extents[0] * extents[1] * extents[2]; ++k) {
      const int64_t at = start + k / extents[2] / extents[1] * strides[0] +
                         k / extents[2] % extents[1] * strides[1] + k % extents[2] * strides[2];
      expected +=
          at >= 0 && at < elements ? source.substr(bytes * at, bytes) : std::string(bytes, '\0');
    }
    const PackedWeight weight(source, bytes, *packing);
    std::string packed;
    weight.ReadInPieces([&](std::string_view piece) { packed += piece; });
    ASSERT_TRUE(packed == expected) << seed;
    const uint64_t begin = random() % (expected.size() / 8 + 1) * 8;
    const uint64_t end = std::min(begin + 8 * below(40), expected.size());
    ASSERT_EQ(weight.Read(begin, end, packed), expected.substr(begin, end - begin)) << seed;
  }
}

TEST(Pack, ReadsAnyPartOfFields) {
  for (unsigned seed = 0; seed < 200; ++seed) {
    std::mt19937 random(seed);
    const int bits = seed % 2 == 0 ? 2 : 4;
    const auto rows = static_cast<int64_t>(4 + 4 * (random() % 30));
    const auto columns = static_cast<int64_t>(1 + random() % 40);
    const std::string source = RandomBytes(rows * columns * bits / 8, random);
    std::string transpose(source.size(), '\0');
    for (int64_t to = 0; to < rows * columns * bits; ++to) {
      const int64_t from = (to / bits % rows * columns + to / bits / rows) * bits + to % bits;
      transpose[to / 8] =
          static_cast<char>(transpose[to / 8] | (source[from / 8] >> from % 8 & 1) << to % 8);
    }
    Draft<schema::Packing> packing;
    Fill(packing->initExtents(2), std::vector{columns, rows});
    Fill(packing->initStrides(2), std::vector<int64_t>{1, columns});
    packing->setFieldBits(bits);
    const uint64_t begin = random() % (source.size() / 8 + 1) * 8;
    const uint64_t end = std::min(begin + 8 * (random() % 40), source.size());
    std::string room;
    ASSERT_EQ(PackedWeight(source, 1, *packing).Read(begin, end, room),
              transpose.substr(begin, end - begin))
        << seed;
  }
}

TEST(ReadFromTranspose, GivesTheSameBytesOrDeclines) {
  int changed = 0;
  for (unsigned seed = 0; seed < 2000; ++seed) {
    std::mt19937 random(seed);
    const auto below = [&](int limit) { return static_cast<int64_t>(random() % limit); };
    const int64_t rows = 1 + below(12);
    const int64_t columns = 1 + below(12);
    const std::string matrix = RandomBytes(rows * columns, random);
    std::string transpose;
    for (int64_t i = 0; i < rows * columns; ++i) transpose += matrix[i % rows * columns + i / rows];
    const auto offset = [&] { return below(2) * columns + below(3) - (below(20) == 0 ? 3 : 0); };
    Draft<schema::Packing> packing;
    Fill(packing->initExtents(3), std::vector{1 + below(3), 1 + below(6), 1 + below(3)});
    Fill(packing->initStrides(3), std::vector{offset(), offset(), offset()});
    packing->setStart(offset());
    const auto packed = [&](const std::string& source) {
      std::string bytes;
      PackedWeight(source, 1, *packing).ReadInPieces([&](std::string_view piece) {
        bytes += piece;
      });
      return bytes;
    };
    const std::string expected = packed(matrix);
    if (!ReadFromTranspose(*packing, rows, columns)) continue;
    ASSERT_EQ(packed(transpose), expected) << seed;
    ++changed;
  }
  EXPECT_GT(changed, 200);
}

}  // namespace

}  // namespace kiln::artifacts
