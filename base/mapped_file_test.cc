#include "base/mapped_file.h"

#include <fcntl.h>
#include <gmock/gmock.h>
#include <sys/mman.h>
#include <unistd.h>

#include <csignal>
#include <fstream>

#include "base/atomic_file.h"
#include "base/error.h"
#include "base/temporary_folder.h"

namespace kiln {
namespace {

namespace fs = std::filesystem;

class Mapping : public testing::Test {
 protected:
  Mapping() { WriteFile(path_, contents_); }

  void Overwrite() const { std::fstream(path_) << std::string(contents_.size(), 'b'); }

  // Reads a page that Kiln did not map, and that its file no longer has.
  static char ReadLostPage() {
    const int file = memfd_create("empty", MFD_CLOEXEC);
    return *static_cast<volatile char*>(mmap(nullptr, 1, PROT_READ, MAP_PRIVATE, file, 0));
  }

  TemporaryFolder folder_{testing::TempDir()};
  fs::path path_ = folder_.path() / "file";
  std::string contents_ = std::string(4 * MappedFile::kLargestCopied + 5, 'a');
};

TEST_F(Mapping, SurvivesATruncationAndReportsIt) {
  const MappedFile file(path_);
  fs::resize_file(path_, 10);
  EXPECT_EQ(file.bytes().back(), '\0');
  EXPECT_TRUE(file.is_lost());
  EXPECT_THAT(
      [&] { file.Read([](std::string_view) -> int { throw InvalidInput("it is malformed"); }); },
      testing::ThrowsMessage<Error>(testing::HasSubstr("changed while it was being read")));
  WriteFile(path_, contents_);
  EXPECT_FALSE(MappedFile(path_).MayHaveChanged());
}

TEST_F(Mapping, NoticesAWriteThatPutsTheTimeBack) {
  const MappedFile file(path_);
  const fs::file_time_type time = fs::last_write_time(path_);
  Overwrite();
  EXPECT_TRUE(file.MayHaveChanged());
  fs::last_write_time(path_, time);
  EXPECT_TRUE(file.MayHaveChanged());
}

// The file is opened and rewritten far more often than the clock ticks.
TEST_F(Mapping, GivesALastingStampOnlyIfEveryLaterWriteChangesIt) {
  WriteFile(path_, "a");
  const int file = open(path_.c_str(), O_WRONLY | O_CLOEXEC);
  for (int i = 0; i < 200; ++i) {
    const std::optional<uint64_t> stamp = MappedFile(path_).LastingStamp();
    ASSERT_EQ(pwrite(file, "b", 1, 0), 1);
    EXPECT_NE(stamp, StampOfFile(path_));
  }
  close(file);
  while (!MappedFile(path_).LastingStamp()) usleep(1000);
  EXPECT_EQ(MappedFile(path_).LastingStamp(), StampOfFile(path_));
}

TEST_F(Mapping, TakesNoChangeOfNameOrModeForAWrite) {
  const std::vector<std::function<void()>> changes = {
      [&] { fs::permissions(path_, fs::perms::owner_all); },
      [&] { fs::create_hard_link(path_, folder_.path() / "link"); },
      [&] { fs::rename(path_, folder_.path() / "moved"); }, [&] { WriteFile(path_, "other"); },
      [&] { fs::remove(path_); }};
  for (const auto& change : changes) {
    WriteFile(path_, contents_);
    const MappedFile file(path_);
    change();
    EXPECT_FALSE(file.MayHaveChanged());
    EXPECT_TRUE(file.bytes() == contents_);
  }
}

TEST_F(Mapping, KeepsWhatItHasCopied) {
  MappedFile file(path_);
  const size_t edge = MappedFile::kLargestCopied + 1;
  file.CopyAllBut(file.bytes().substr(edge, contents_.size() - 2 * edge));
  file.Release(file.bytes());
  Overwrite();
  EXPECT_EQ(file.bytes()[contents_.size() / 2], 'b');
  fs::resize_file(path_, 0);
  EXPECT_EQ(file.bytes()[contents_.size() / 2], '\0');
  EXPECT_TRUE(file.bytes().starts_with(contents_.substr(0, edge)));
  EXPECT_TRUE(file.bytes().ends_with(contents_.substr(0, edge)));
}

TEST_F(Mapping, OfASmallFileIsACopy) {
  WriteFile(path_, "small");
  const MappedFile file(path_);
  Overwrite();
  file.Release(file.bytes());
  EXPECT_EQ(file.bytes(), "small");
  EXPECT_FALSE(file.MayHaveChanged());
}

TEST_F(Mapping, LeavesOtherBusErrorsToWhoeverHadThem) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");  // A new process has no handler yet.
  const auto after = [&](void (*handler)(int), const std::function<void()>& fault) {
    (void)std::signal(SIGBUS, handler);
    const MappedFile file(path_);
    fault();
    _exit(0);
  };
  const auto send = [] { (void)std::raise(SIGBUS); };
  EXPECT_EXIT(after(SIG_DFL, ReadLostPage), testing::KilledBySignal(SIGBUS), "");
  EXPECT_EXIT(after(SIG_DFL, send), testing::KilledBySignal(SIGBUS), "");
  EXPECT_EXIT(after(SIG_IGN, ReadLostPage), testing::KilledBySignal(SIGBUS), "");
  EXPECT_EXIT(after(SIG_IGN, send), testing::ExitedWithCode(0), "");
  EXPECT_EXIT(after([](int) { _exit(7); }, ReadLostPage), testing::ExitedWithCode(7), "");
}

}  // namespace
}  // namespace kiln
