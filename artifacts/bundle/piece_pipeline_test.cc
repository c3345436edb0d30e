#include "artifacts/bundle/piece_pipeline.h"

#include <gmock/gmock.h>

#include <latch>

#include "base/error.h"

namespace kiln::artifacts {
namespace {

std::string_view Numbered(size_t piece, std::string& room) { return room = Cat(piece, ","); }

TEST(PiecePipeline, GivesEveryStageEveryPieceInOrder) {
  for (const int threads : {1, 2, 7}) {
    std::string first;
    std::string second;
    std::string expected;
    PiecePipeline pipeline(threads, {[&](std::string_view piece) { first += piece; },
                                     [&](std::string_view piece) { second += piece; }});
    for (const size_t count : {3, 0, 1, 500, 2}) {
      pipeline.Run(count, Numbered, [] {});
      for (size_t piece = 0; piece < count; ++piece) expected += Cat(piece, ",");
      ASSERT_EQ(first, expected);
      ASSERT_EQ(second, expected);
    }
  }
}

TEST(PiecePipeline, MakesPiecesOnAllItsThreadsAndChecksInOnTheCallers) {
  std::latch all_making(4);
  const auto make = [&](size_t piece, std::string& room) {
    all_making.arrive_and_wait();
    return Numbered(piece, room);
  };
  std::vector<std::thread::id> checked_in;
  PiecePipeline(4, {}).Run(4, make, [&] { checked_in.push_back(std::this_thread::get_id()); });
  EXPECT_THAT(checked_in, testing::ElementsAre(std::this_thread::get_id()));
}

TEST(PiecePipeline, StopsAtAFailureAndPassesItOn) {
  for (const bool stage_fails : {false, true}) {
    std::string taken;
    PiecePipeline pipeline(3, {[&](std::string_view piece) {
                             Require(!stage_fails || piece != "5,", "the disk is full");
                             taken += piece;
                           }});
    const auto make = [&](size_t piece, std::string& room) {
      Require(stage_fails || piece != 5, "the weight is damaged");
      return Numbered(piece, room);
    };
    EXPECT_THROW(pipeline.Run(1000, make, [] {}), Error);
    EXPECT_THROW(pipeline.Run(1, make, [] {}), Error);
    EXPECT_THAT("0,1,2,3,4,", testing::StartsWith(taken));
  }
}

}  // namespace
}  // namespace kiln::artifacts
