// A worker's measurement of candidates, some of which are wrong, crash or hang.

#include <elf.h>
#include <gmock/gmock.h>

#include <cstring>

#include "base/atomic_file.h"
#include "compiler/driver/compile_group.h"
#include "compiler/ir/graph_text.h"
#include "compiler/launch/launch_plan.h"
#include "protocol/schema/kernel_name.h"
#include "protocol/schema/keys.h"
#include "tests/support/harness.h"
#include "worker/jobs/measure_job.h"

namespace kiln::tests {
namespace {

using protocol::Outcome;
using testing::HasSubstr;

class Measuring : public testing::Test {
 protected:
  // For the first group of a model.
  static std::string JobFor(const std::string& text) {
    Draft<schema::KernelOptions> options;
    options->setTarget(std::string(TargetsHere().back().name));
    options->setListings(OnGpu());
    const Compiled compiled(text);
    return compiler::CompileJobFor(
        compiler::PrintGraph(
            compiler::NodesOf(compiled.grouped(), compiler::Op::kGroup)[0]->regions[0]),
        *options);
  }

  static std::string Product(const std::string& last) {
    std::string weights = "1";
    for (int i = 1; i < 24 * 40; ++i) weights += ",1";
    return JobFor(Cat("g (float[n,24] x) => (float[n,40] y) <float[24,40] w = {", weights,
                      "}> { p = MatMul(x, w)  y = ", last, "(p) }"));
  }

  static std::string KernelFor(const std::string& job, const std::string& decision = "",
                               int64_t value = 0) {
    Draft<schema::CandidateJob> candidate;
    candidate->setJob(AsData(job));
    candidate->initDepartures(1)[0].setName(decision);
    candidate->getDepartures()[0].setValue(value);
    return std::string(
        AsView(Parsed<schema::BuiltCandidate>(compiler::BuildCandidate(*candidate))->getKernel()));
  }

  // With other instructions at its start.
  static std::string Patched(std::string kernel, std::string_view instructions) {
    const std::string object(AsView(Parsed<schema::CompiledKernel>(kernel)->getObject()));
    Elf64_Ehdr header;
    std::memcpy(&header, object.data(), sizeof(header));
    Elf64_Shdr section{};
    for (size_t i = 0; (section.sh_flags & SHF_EXECINSTR) == 0; ++i)
      std::memcpy(&section, &object.at(header.e_shoff + i * sizeof(section)), sizeof(section));
    return kernel.replace(kernel.find(object) + section.sh_offset, instructions.size(),
                          instructions);
  }

  static Outcome Measure(const std::string& job, const std::vector<std::string>& kernels,
                         const std::vector<int64_t>& sizes = {13}, uint32_t champion = 0) {
    if (OnGpu()) {
      const std::filesystem::path folder = FreshFolder();
      for (const Parsed<schema::CompiledKernel> kernel(kernels[0]);
           const auto listing : kernel->getListings())
        WriteFile(folder / (protocol::KernelName(job) + AsString(listing.getName())),
                  AsString(listing.getText()));
      setenv("KILN_EMULATOR_LISTINGS", folder.c_str(), 1);  // NOLINT(concurrency-mt-unsafe)
    }
    Draft<schema::MeasureJob> measure;
    auto workload = measure->initWorkload();
    workload.setJob(AsData(job));
    Fill(workload.initDimensions(sizes.size()), sizes);
    workload.setThreads(2);
    workload.setModelBytes(100'000);
    measure->setChampion(champion);
    auto list = measure->initKernels(kernels.size());
    for (uint32_t i = 0; i < list.size(); ++i) list.set(i, AsData(kernels[i]));
    return worker::RunMeasureJob(measure.Bytes());
  }

  static Parsed<schema::Measurement> ResultOf(const Outcome& outcome) {
    if (const auto* error = std::get_if<Error>(&outcome)) throw Error(*error);
    return Parsed<schema::Measurement>(std::get<std::string>(outcome));
  }

  // "timed", or why not.
  static std::vector<std::string> Fates(const Outcome& outcome) {
    const Parsed<schema::Measurement> result = ResultOf(outcome);
    std::vector<std::string> fates;
    for (const auto entrant : result->getEntrants())
      fates.push_back(entrant.getRatio() > 0 ? "timed" : AsString(entrant.getFailure()));
    return fates;
  }

  static bool OnGpu() { return TargetsHere().back().is_gpu(); }
};

TEST_F(Measuring, TimesTheRulesOnTheHardwareThatItNames) {
  const std::string job = Product("Relu");
  const Parsed<schema::Measurement> result = ResultOf(Measure(job, {KernelFor(job)}));
  EXPECT_EQ(result->getEntrants()[0].getRatio(), 1);
  EXPECT_GT(result->getSeconds(), 0);
  EXPECT_EQ(AsString(result->getMachine()).starts_with("GPU 0"), OnGpu());
  EXPECT_THAT(ErrorOf([&] { ResultOf(Measure(job, {KernelFor(job)}, {})); }), HasSubstr("sizes"));
  EXPECT_THAT(ErrorOf([&] { ResultOf(Measure(job, {KernelFor(job)}, {1 << 30})); }),
              HasSubstr("past the limit"));
}

// The emulator knows a kernel by its name, so it cannot tell candidates apart.
class MeasuringOnCpu : public Measuring {
  void SetUp() override {
    if (OnGpu()) GTEST_SKIP();
  }
};

TEST_F(MeasuringOnCpu, DropsWhatIsWrongCrashesOrHangsAndTimesTheRest) {
  const std::string job = Product("Relu");
  const std::string rules = KernelFor(job);
  EXPECT_THAT(Fates(Measure(job, {rules, KernelFor(Product("Abs")), Patched(rules, "\x0F\x0B"),
                                  KernelFor(job, "vectors", 1), Patched(rules, "\xEB\xFE"),
                                  Patched(rules, "\x31\xC0\xC3")})),
              testing::ElementsAre("timed", HasSubstr("is off by"), HasSubstr("signal"), "timed",
                                   HasSubstr("time limit"), HasSubstr("is off by inf")));
}

TEST_F(MeasuringOnCpu, AChampionThatIsWrongLosesItsPlace) {
  const std::string job = Product("Relu");
  EXPECT_EQ(
      ResultOf(Measure(job, {KernelFor(job), KernelFor(Product("Abs"))}, {13}, 1))->getChampion(),
      0);
}

TEST_F(MeasuringOnCpu, NansInTheResultHideNothing) {
  const auto job_for = [](const char* op) {
    return JobFor(Cat("g (float[n,50] x) => (float[n,1] y) <int64[1] axes = {1}> { r = ", op,
                      "(x)  y = ReduceSum(r, axes) }"));
  };
  const std::string job = job_for("Sqrt");
  EXPECT_THAT(Fates(Measure(job, {KernelFor(job), KernelFor(job_for("Log"))})),
              testing::ElementsAre("timed", HasSubstr("is off by")));
}

}  // namespace
}  // namespace kiln::tests

// A measurement starts this program again, as it does the `kiln` command.
int main(int argc, char** argv) try {
  if (argc > 1 && std::string_view(argv[1]) == kiln::worker::kMeasureSubcommand)
    return kiln::worker::RunMeasureProcess({argv + 2, argv + argc});
  testing::InitGoogleTest(&argc, argv);
  return RUN_ALL_TESTS();
} catch (...) {
  return EXIT_FAILURE;
}
