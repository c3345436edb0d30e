// What clusters and shells need of the command. slurm_test.py has a real Slurm.

#include <gmock/gmock.h>

#include "base/atomic_file.h"
#include "tests/support/farm_of_processes.h"

namespace kiln::tests {
namespace {

using testing::AllOf;
using testing::HasSubstr;
using testing::Not;

constexpr const char* kSlurm = "cluster slurm -n 3 --farm tcp://127.0.0.1:7 --no-auth --print ";

TEST_F(Command, PrintsASlurmScriptWithEveryValueQuoted) {
  EXPECT_THAT(
      Expect(0, Cat(kSlurm, "--time 90m --partition 'a\"b\\ #' --kiln \"/it's/\\$x\" ",
                    "--sbatch=--mem=8G --sbatch=--requeue --target aarch64")),
      AllOf(HasSubstr("\n#SBATCH --array=\"0-2\"\n"), HasSubstr("--time=\"90\"\n"),
            HasSubstr("--signal=\"B:TERM@120\"\n"), HasSubstr("--partition=\"a\\\"b\\\\ #\"\n"),
            HasSubstr("--mem=\"8G\"\n#SBATCH --requeue\n"),
            HasSubstr("\nexec '/it'\\''s/$x' worker"), HasSubstr("'--idle=300s'"),
            HasSubstr("'--target=aarch64'"), HasSubstr("'--no-measure'")));
  EXPECT_THAT(Expect(0, Cat(kSlurm, "--measure")),
              AllOf(HasSubstr("--exclusive\n"), Not(HasSubstr("--no-measure"))));
}

TEST_F(Command, AsksSlurmForTheMemoryOfItsJobsUnlessTheUserDoes) {
  EXPECT_THAT(Expect(0, kSlurm), HasSubstr("\n#SBATCH --mem=\"17408M\"\n"));
  EXPECT_THAT(Expect(0, Cat(kSlurm, "-j 2 --job-memory 1GiB --sbatch=--mem-bind=local")),
              HasSubstr("--mem=\"2560M\"\n"));
  EXPECT_THAT(Expect(0, Cat(kSlurm, "-j 1 --job-memory 0")), HasSubstr("--mem=\"4352M\"\n"));
  for (const char* option : {"--mem=0", "--mem-per-cpu=2G"})
    EXPECT_THAT(Expect(0, Cat(kSlurm, "--sbatch=", option)), Not(HasSubstr("17408M")));
}

TEST_F(Command, ReadsSizesToTheByte) {
  const std::map<std::string, uint64_t> sizes = {
      {"160MiB", 167'772'160},   {"2gib", 2'147'483'648}, {"1.5TiB", 1'649'267'441'664},
      {"4.35GB", 4'350'000'000}, {"1234567", 1'234'567},  {"1234567B", 1'234'567},
      {"1e3kB", 1'000'000},      {"GB", 1'000'000'000}};
  for (const auto& [text, bytes] : sizes) {
    EXPECT_THAT(Expect(0, Cat(kSlurm, "--job-memory ", text)),
                testing::ContainsRegex(Cat("--job-memory=", bytes, "[^0-9]")));
  }
  for (const char* text : {"2XB", "1.2.3GB", "-1GB", "nan", "1e30"})
    EXPECT_THAT(Expect(2, Cat(kSlurm, "--job-memory=", text)), HasSubstr("--job-memory"));
}

TEST_F(Command, RefusesASlurmJobThatCannotWork) {
  EXPECT_THAT(Expect(2, Cat(kSlurm, "--account 'a\nrm x'")),
              HasSubstr("--account has a line break"));
  EXPECT_THAT(Expect(2, Cat(kSlurm, "--sbatch='--mem 8G'")), HasSubstr("one long option"));
  EXPECT_THAT(Expect(2, Cat(kSlurm, "--time 3m")), HasSubstr("longer than --drain"));
  EXPECT_THAT(Expect(2, Cat(kSlurm, "--logs none")), HasSubstr("there is no folder none"));
  EXPECT_THAT(Expect(2, Cat(kSlurm, "--target z80")), HasSubstr("z80"));
  EXPECT_THAT(Expect(2, "cluster slurm -n 1 --farm tcp://127.0.0.1:7 --key none.key"),
              HasSubstr("none.key"));
}

TEST_F(FarmOfProcesses, AWorkerLeavesOnlyWhenIdle) {
  HugeGraph("huge");
  StartCoordinator("--store store --tries 1 --job-timeout 3s");
  const std::string id = Submit("huge.onnxtxt");
  const pid_t worker = StartWorker("-j 2 --idle 2s --ready-file ready");
  BusyWorkerOf(worker);
  EXPECT_THAT(WaitFor(id, 1)["models"][0]["error"], HasSubstr("--job-timeout"));
  const Ended ended = Wait(worker);
  EXPECT_EQ(ended.status, 0);
  EXPECT_THAT(ended.output, testing::ContainsRegex("worker ended.*\"idle\""));
  EXPECT_FALSE(exists(folder_ / "ready"));
}

TEST_F(Command, CompletesWords) {
  const auto after = [&](const std::string& words) { return Expect(0, "complete -- " + words); };
  EXPECT_EQ(after("comp"), "compile\ncompletion\n");
  EXPECT_EQ(after("store --help ver"), "verify\n");
  EXPECT_EQ(after("compile m.onnx --tar"), "--target\n");
  EXPECT_EQ(after("compile --target aa"), "aarch64\naarch64-dotprod\n");
  EXPECT_EQ(after("compile --precision ="), "fp32\nbf16\ntf32\n");
  EXPECT_EQ(after("compile --precision=b"), "--precision=bf16\n");
  EXPECT_EQ(after("completion z"), "zsh\n");
  EXPECT_EQ(after("compile --quiet ''"), "");
  EXPECT_EQ(after("compile --store ''"), "");
}

TEST_F(Command, BashCompletesThroughItsScript) {
  create_symlink(std::filesystem::absolute("tools/kiln"), folder_ / "kiln");
  WriteFile(folder_ / "typing", Expect(0, "completion bash") +
                                    "PATH=. COMP_WORDS=(kiln keys re x) COMP_CWORD=2\n"
                                    "_kiln; echo \"${COMPREPLY[@]}\"\n");
  EXPECT_EQ(Wait(Start("typing", "/bin/bash")).output, "revoke\n");
}

}  // namespace
}  // namespace kiln::tests
