#include "protocol/checkpoint/checkpoint.h"

#include <gmock/gmock.h>

#include <cmath>
#include <random>

#include "base/atomic_file.h"
#include "base/error.h"
#include "base/temporary_folder.h"
#include "protocol/checkpoint/elements.h"

namespace kiln::protocol {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

std::string FileOf(const std::string& header, const std::string& data = "abcdefgh") {
  const uint64_t size = header.size();
  return std::string(reinterpret_cast<const char*>(&size), sizeof(size)) + header + data;
}

std::string WithEntry(const std::string& type, const std::string& shape,
                      const std::string& offsets) {
  return FileOf(Cat(R"({"w": {"dtype": ")", type, R"(", "shape": )", shape, R"(, "data_offsets": )",
                    offsets, "}}  "));
}

std::string RefusalFor(const std::string& bytes) {
  const TemporaryFolder folder;
  WriteFile(folder.path() / "m.safetensors", bytes);
  return RefusalOf([&] { const Checkpoint checkpoint(folder.path()); })
      .value_or(InvalidInput("none"))
      .what();
}

TEST(Checkpoint, SaysWhatIsWrongWithAFile) {
  const std::vector<std::pair<std::string, std::string>> cases = {
      {WithEntry("F16", "[2, 2]", "[0, 8]"), "none"},
      {WithEntry("F16", "[2, 2]", "[2, 10]"), "m.safetensors: tensor 'w': the file is truncated"},
      {WithEntry("F16", "[2, 2]", "[8, 0]"), "truncated"},
      {WithEntry("F32", "[2, 2]", "[0, 8]"), "takes 16 bytes"},
      {WithEntry("F16", "[-2, -2]", "[0, 8]"), "not valid"},
      {WithEntry("F16", "[4611686018427387905, 4]", "[0, 8]"), "not valid"},
      {WithEntry("F8_E4M3", "[8]", "[0, 8]"), "F8_E4M3 is not supported"},
      {WithEntry("F16", std::string(100'000, '[') + std::string(100'000, ']'), "[0, 8]"),
       "its JSON"},
      {FileOf("{" + std::string(kMaxCheckpointJsonBytes, ' ') + "}"), "past the limit"},
      {"version https://git-lfs.github.com/spec/v1", "git lfs pull"},
      {"PK\3\4 a file of torch.save", "not in the safetensors format"}};
  for (const auto& [bytes, message] : cases) EXPECT_THAT(RefusalFor(bytes), HasSubstr(message));
  const std::string whole = cases[0].first;
  for (size_t size = 0; size < whole.size(); ++size)
    EXPECT_NE(RefusalFor(whole.substr(0, size)), "none") << size;
}

TEST(MatchesTensor, TakesWholePartsOfAName) {
  EXPECT_TRUE(MatchesTensor({"pooler"}, "bert.pooler.dense.weight"));
  EXPECT_TRUE(MatchesTensor({"x", "cls.*.bias"}, "cls.predictions.bias"));
  EXPECT_FALSE(MatchesTensor({"layer.1"}, "encoder.layer.11.bias"));
}

TEST(Elements, RoundToTheNearestEven) {
  const auto rounded = [](ElementType type, std::vector<float> floats) {
    return FloatsOf(type, BytesOfFloats(type, floats));
  };
  EXPECT_THAT(rounded(ElementType::kFloat16, {2049, 2051, 0x1p-24, 1e6}),
              ElementsAre(2048, 2052, 0x1p-24, INFINITY));
  EXPECT_THAT(rounded(ElementType::kBFloat16, {257, 259, NAN}),
              ElementsAre(256, 260, testing::IsNan()));
}

TEST(Elements, AreTransposed) {
  for (unsigned seed = 0; seed < 40; ++seed) {
    std::mt19937 random(seed);
    const ElementInfo& info = kElementTypes[seed % kElementTypes.size()];
    const size_t rows = 1 + random() % 300;
    const size_t columns = 1 + random() % 40;
    std::string matrix(rows * columns * info.bytes, '\0');
    for (char& byte : matrix) byte = static_cast<char>(random());
    std::string wanted;
    for (size_t i = 0; i < rows * columns; ++i)
      wanted += matrix.substr((i % rows * columns + i / rows) * info.bytes, info.bytes);
    std::string room;
    EXPECT_EQ(Transposed(matrix, info.type, static_cast<int64_t>(rows), room), wanted) << seed;
  }
}

}  // namespace
}  // namespace kiln::protocol
