#include "artifacts/bundle/background_chunks.h"

#include <gtest/gtest.h>

#include <stdexcept>

namespace kiln::artifacts {
namespace {

TEST(BackgroundChunks, GivesEveryTakerEveryChunkInOrder) {
  std::vector<std::string> first;
  std::vector<std::string> second;
  BackgroundChunks chunks(4, {[&](std::string_view chunk) { first.emplace_back(chunk); },
                              [&](std::string_view chunk) { second.emplace_back(chunk); }});
  for (const char* bytes : {"abc", "", "defghij", "k"}) chunks.Add(bytes);
  chunks.Finish();
  EXPECT_EQ(first, (std::vector<std::string>{"abcd", "efgh", "ijk"}));
  EXPECT_EQ(second, first);
}

TEST(BackgroundChunks, PassesOnATakersFailure) {
  BackgroundChunks chunks(
      4, {[](std::string_view) {}, [](std::string_view) { throw std::range_error("full"); }});
  chunks.Add("abcde");
  EXPECT_THROW(chunks.Finish(), std::range_error);
}

}  // namespace
}  // namespace kiln::artifacts
