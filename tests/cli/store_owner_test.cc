// Commands whose store is missing, or has an owner that cannot answer.

#include <fcntl.h>
#include <gmock/gmock.h>
#include <sys/file.h>

#include <csignal>
#include <thread>

#include "base/atomic_file.h"
#include "base/system.h"
#include "tests/support/command.h"

namespace kiln::tests {
namespace {

using testing::AllOf;
using testing::HasSubstr;

class StoreOwner : public Command {
 protected:
  StoreOwner() { Model("m"); }

  void Await(const std::function<bool()>& condition) {
    while (!condition()) std::this_thread::sleep_for(std::chrono::milliseconds(5));
  }

  pid_t StartOwner(const std::string& store) {
    const pid_t pid = Start("coordinator --no-auth --listen tcp://127.0.0.1:0 --store " + store);
    Await([&] { return OutputOf(pid).find("listening") != std::string::npos; });
    return pid;
  }

  const std::string own_store_ = "kiln/host-" + HostName();
};

TEST_F(StoreOwner, ThatIsStoppedIsNamedOrPassedBy) {
  const pid_t owner = StartOwner("kiln");
  kill(owner, SIGSTOP);
  const std::string name = Cat("process ", owner, " on the host ", HostName());
  EXPECT_THAT(Expect(0, "compile m.onnxtxt -q"),
              AllOf(HasSubstr(name), HasSubstr("is stopped"), HasSubstr(own_store_ + "\n")));
  kill(StartOwner(own_store_), SIGSTOP);
  EXPECT_THAT(Expect(0, "check m.onnxtxt"), HasSubstr(own_store_ + "+2\n"));
  for (const char* command : {"compile m.onnxtxt --store kiln", "tag list", "submit m.onnxtxt"})
    EXPECT_THAT(Expect(3, command), AllOf(HasSubstr(name), HasSubstr("is stopped")));
}

TEST_F(StoreOwner, ThatStopsDuringABuildIsPassedBy) {
  const pid_t owner = StartOwner("kiln");
  SlowModel("slow", 1);
  const pid_t compile = Start("compile slow.onnxtxt -j 1 -o slow.kiln");
  BusyWorkerOf(compile);
  kill(owner, SIGSTOP);
  const Ended ended = Wait(compile);
  EXPECT_EQ(ended.status, 0);
  EXPECT_THAT(ended.output, HasSubstr(own_store_));
  EXPECT_TRUE(exists(folder_ / "slow.kiln"));
}

TEST_F(StoreOwner, OnAnotherHostIsNamedOrPassedBy) {
  WriteFile(folder_ / "kiln/owner.lock", "77 elsewhere\n");
  const kj::AutoCloseFd lock(open((folder_ / "kiln/owner.lock").c_str(), O_RDWR | O_CLOEXEC));
  ASSERT_EQ(flock(lock.get(), LOCK_EX), 0);
  EXPECT_THAT(Expect(0, "compile m.onnxtxt --check"), HasSubstr(own_store_));
  EXPECT_THAT(Expect(3, "status"), HasSubstr("process 77 on the host elsewhere"));
}

TEST_F(StoreOwner, MakesAFolderForItsUserAlone) {
  Compile("m.onnxtxt --store new/store/");
  EXPECT_EQ(status(folder_ / "new/store").permissions(), std::filesystem::perms::owner_all);
}

TEST_F(Command, RefusesAMistypedStoreUnlessItWouldAddToIt) {
  for (const char* command :
       {"status", "cancel 1", "trace 1 -o t.json", "wait 1", "submit --only-failed 1",
        "fetch m:a -o m.kiln", "tag list", "tag remove m:a", "keys list", "store stats"}) {
    EXPECT_THAT(Expect(3, Cat(command, " --store typo")), HasSubstr("there is no store in typo"));
    ASSERT_FALSE(exists(folder_ / "typo")) << command;
  }
}

TEST_F(Command, FailsIfItsOutputIsLost) {
  Model("m");
  create_symlink(std::filesystem::absolute("tools/kiln"), folder_ / "command");
  for (const char* line : {"submit m.onnxtxt >/dev/full", "submit m.onnxtxt >&-", "ops >/dev/full",
                           "status --json >/dev/full", "--version >/dev/full"}) {
    const Ended ended = Wait(Start(Cat("-c './command ", line, "'"), "/bin/sh"));
    EXPECT_EQ(ended.status, 1) << line;
    EXPECT_THAT(ended.output, HasSubstr("cannot write to standard output"));
  }
}

}  // namespace
}  // namespace kiln::tests
