#include "base/message.h"

#include <gmock/gmock.h>

#include "protocol/schema/tuning.capnp.h"

namespace kiln::protocol {
namespace {

using testing::HasSubstr;

// Returns a framed message with one segment of these words.
std::string Framed(std::vector<uint64_t> words) {
  words.insert(words.begin(), uint64_t{words.size()} << 32);
  return {reinterpret_cast<const char*>(words.data()), words.size() * sizeof(uint64_t)};
}

// Returns a pointer to a struct that has only pointers and starts `offset` words past the end of
// this pointer.
uint64_t StructPointer(int32_t offset, uint64_t pointers) {
  return static_cast<uint32_t>(offset) << 2 | pointers << 48;
}

std::string ErrorFromParsing(const std::string& bytes) try {
  const Parsed<schema::TuningSet> set(bytes);
  return "";
} catch (...) {
  return CurrentError().what();
}

TEST(Message, CanBeReadAnyNumberOfTimes) {
  const std::string schedule(10'000, 's');
  Draft<schema::TuningRecord> draft;
  draft->setSchedule(schedule);
  const Parsed<schema::TuningRecord> record(draft.Bytes());
  for (int i = 0; i < 100'000; ++i) ASSERT_EQ(record->getSchedule().size(), schedule.size());
}

TEST(Message, IsRefusedIfAFewBytesStandForAVastList) {
  const auto with_empty_records = [](uint64_t count) {
    const uint64_t list_of_structs = 1 | uint64_t{7} << 32;
    return Framed({StructPointer(0, 1), list_of_structs, count << 2});
  };
  EXPECT_EQ(Parsed<schema::TuningSet>(with_empty_records(1000))->getRecords().size(), 1000);
  EXPECT_THAT(ErrorFromParsing(with_empty_records(100'000'000)), HasSubstr("malformed message"));
}

TEST(Message, IsRefusedIfItsPointersShareTargetsWithoutBound) {
  const auto doubling = [](int levels) {
    std::vector<uint64_t> words = {StructPointer(0, 2)};
    for (int i = 0; i < levels; ++i)
      words.insert(words.end(), {StructPointer(1, 2), StructPointer(0, 2)});
    words.insert(words.end(), {0, 0});
    return Framed(words);
  };
  EXPECT_EQ(ErrorFromParsing(doubling(5)), "");
  EXPECT_THAT(ErrorFromParsing(doubling(50)), HasSubstr("malformed message"));
}

TEST(Message, IsRefusedIfItHasACapability) {
  const uint64_t capability = 3;
  EXPECT_THAT(ErrorFromParsing(Framed({StructPointer(0, 1), capability})),
              HasSubstr("malformed message"));
}

TEST(Message, IsRefusedIfItContainsItself) {
  EXPECT_THAT(ErrorFromParsing(Framed({StructPointer(0, 1), StructPointer(-1, 1)})),
              HasSubstr("malformed message"));
}

}  // namespace
}  // namespace kiln::protocol
