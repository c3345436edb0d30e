// `kiln tune`, and what the other commands make of its records. No test depends on which of two
// good schedules is faster.

#include <gmock/gmock.h>

#include <csignal>

#include "base/atomic_file.h"
#include "client/build/explain.h"
#include "compiler/driver/compile_group.h"
#include "compiler/tuning/candidates.h"
#include "coordinator/tuning/tuning_round.h"
#include "protocol/schema/keys.h"
#include "tests/support/farm_of_processes.h"

namespace kiln::tests {
namespace {

using compiler::Departures;
using testing::HasSubstr;
using testing::Not;
using testing::StartsWith;

// It replays, and leaves the product in scalar loops.
constexpr const char* kPoorSchedule = "cache_write(out0, copy)\n";

class Tuning : public FarmOfProcesses {
 protected:
  // A product, and perhaps a second kernel.
  void Product(const std::string& name, int width, const std::string& epilogue = "Relu",
               const std::string& tail = "Identity", const std::string& rows = "24") {
    std::string weights = "1";
    for (int i = 1; i < 64 * width; ++i) weights += Cat(",", i % 7 - 3);
    WriteModel(Cat("g (float[", rows, ",64] x) => (float[?,?] y) <float[64,", width, "] w = {",
                   weights, "}> { p = MatMul(x, w)  e = ", epilogue, "(p)  y = ", tail, "(e) }"),
               folder_ / (name + ".onnxtxt"));
  }

  std::string FirstJobOf(const std::string& name) const {
    return client::Explain({.source = folder_ / (name + ".onnxtxt"),
                            .target = std::string(compiler::TargetNamed("host").name)})[0]
        .job;
  }

  // As if the model's first kernel had been tuned with these departures, or to this schedule.
  void Plant(const std::string& name, const Departures& departures,
             const std::string& schedule = "", const std::string& store = "store") {
    Draft<schema::CandidateJob> job;
    job->setJob(AsData(FirstJobOf(name)));
    compiler::WriteDepartures(departures, job->initDepartures(departures.size()));
    const Parsed<schema::BuiltCandidate> built(compiler::BuildCandidate(*job));
    Draft<schema::TuningRecord> record;
    record->setKernel(
        AsData(protocol::TunedKernelOf(*Parsed<schema::CompileJob>(FirstJobOf(name))).view()));
    record->setSchedule(schedule.empty() ? AsString(built->getSchedule()) : schedule);
    record->setTime(WallClock().count());
    record->setFamily(built->getFamily());
    record->setDepartures(job->getDepartures());
    record->setSupplier("host");
    std::filesystem::create_directories(folder_ / store);
    artifacts::Store opened(folder_ / store);
    coordinator::TuningRecords(opened).Put(*record);
  }

  Json Build(const std::string& arguments, int status = 0) {
    return Compile(arguments + " --store store", status);
  }
  static std::string ScheduleOf(const Json& report) {
    return report["models"][0]["kernels"][0]["schedule"];
  }
  static Json DigestsOf(const Json& report) {
    Json digests;
    for (const Json& model : report["models"]) digests.push_back(model["bundle_digest"]);
    return digests;
  }
};

TEST_F(Tuning, RecordsReachEveryModelWithTheKernelAndNoOther) {
  Product("tuned", 48, "Identity");
  Product("kin", 48, "Identity", "Softmax");
  Product("other", 32);
  const Json before = Build("tuned.onnxtxt kin.onnxtxt other.onnxtxt");
  EXPECT_EQ(before["tuning"], "none");
  Plant("tuned", {{"rows", 3}});

  const Json after = Build("tuned.onnxtxt kin.onnxtxt other.onnxtxt --check");
  EXPECT_EQ(after["kernels"]["compiled"], 1);
  for (const int model : {0, 1}) {
    EXPECT_THAT(after["models"][model]["kernels"][0]["schedule"], StartsWith("tuned "));
    EXPECT_EQ(after["models"][model]["tuning"], after["tuning"]);
    EXPECT_EQ(after["models"][model]["check"]["status"], "passed");
  }
  EXPECT_EQ(after["models"][2]["tuning"], "none");
  EXPECT_EQ(DigestsOf(after)[2], DigestsOf(before)[2]);
  EXPECT_THAT(Expect(0, "inspect bundles/kin.kiln"),
              HasSubstr("tuning    " + after["tuning"].get<std::string>()));

  const Json warm = Build("tuned.onnxtxt kin.onnxtxt other.onnxtxt");
  EXPECT_EQ(warm["kernels"]["distinct"], after["kernels"]["distinct"]);
  EXPECT_EQ(warm["tuning"], after["tuning"]);
  EXPECT_EQ(DigestsOf(Build("tuned.onnxtxt kin.onnxtxt other.onnxtxt --tuning none")),
            DigestsOf(before));
  EXPECT_EQ(ScheduleOf(Build("tuned.onnxtxt --schedule none")), "none");
}

TEST_F(Tuning, ADigestPinsItsSetInThisStoreAndInOneThatImportsIt) {
  Product("a", 48);
  Product("b", 32);
  Plant("a", {{"rows", 3}});
  Plant("b", {{"rows", 2}});
  const Json first = Build("a.onnxtxt b.onnxtxt");
  const std::string pin = " --tuning " + first["tuning"].get<std::string>();
  Plant("a", {{"rows", 1}});
  const Json latest = Build("a.onnxtxt b.onnxtxt");
  EXPECT_NE(latest["tuning"], first["tuning"]);
  EXPECT_EQ(DigestsOf(latest)[1], DigestsOf(first)[1]);
  EXPECT_EQ(DigestsOf(Build("a.onnxtxt b.onnxtxt" + pin)), DigestsOf(first));
  EXPECT_EQ(
      DigestsOf(Build("a.onnxtxt --tuning " + first["models"][0]["tuning"].get<std::string>()))[0],
      DigestsOf(first)[0]);

  EXPECT_THAT(Expect(1, "compile a.onnxtxt --store second" + pin), HasSubstr("no set of records"));
  EXPECT_THAT(Expect(2, "compile a.onnxtxt --tuning latest"), HasSubstr("--tuning"));
  Expect(0, "store export cache.bin --store store");
  Expect(0, "store import cache.bin --unsigned --store second");
  EXPECT_EQ(DigestsOf(Compile("a.onnxtxt b.onnxtxt --store second" + pin)), DigestsOf(first));
  const Json imported = Compile("a.onnxtxt b.onnxtxt --store second");
  EXPECT_EQ(DigestsOf(imported), DigestsOf(latest));
  EXPECT_EQ(imported["kernels"]["compiled"], 0);

  Plant("a", {{"rows", 2}}, "", "second");
  const Json newer = Compile("a.onnxtxt --store second");
  Expect(0, "store import cache.bin --unsigned --store second");
  EXPECT_EQ(Compile("a.onnxtxt --store second")["tuning"], newer["tuning"]);
}

TEST_F(Tuning, ARecordThatNoLongerReplaysGivesWayToTheRules) {
  Product("m", 48);
  const Json rules = Build("m.onnxtxt");
  for (const char* schedule :
       {"split(out0, gone, a, b, 2)\n", "levitate(out0)\n", "vectorize(out0, i0)\n"}) {
    Plant("m", {}, schedule);
    const Json report = Build("m.onnxtxt --check");
    EXPECT_EQ(ScheduleOf(report), "rules") << schedule;
    EXPECT_EQ(report["models"][0]["kernels"][0]["code"], rules["models"][0]["kernels"][0]["code"]);
  }
}

TEST_F(Tuning, RecordsOutliveCollectionButNotAPurge) {
  Product("m", 48);
  Plant("m", {{"rows", 3}});
  Expect(0, "store gc --limit 1B --store store");
  EXPECT_THAT(ScheduleOf(Build("m.onnxtxt")), StartsWith("tuned"));
  Expect(0, "store purge host --store store");
  EXPECT_EQ(ScheduleOf(Build("m.onnxtxt")), "rules");
}

TEST_F(Tuning, ExplainTellsAMissThatARecordCaused) {
  Product("m", 48);
  Build("m.onnxtxt");
  Plant("m", {{"rows", 3}});
  const std::string explain = "explain m.onnxtxt --store store --against report.json";
  EXPECT_THAT(Expect(0, explain), HasSubstr("miss, for its schedule (rules then, tuned "));
  Build("m.onnxtxt");
  EXPECT_THAT(Expect(0, explain), HasSubstr("0 kernels missed"));
  EXPECT_THAT(Expect(0, explain + " --tuning none"), HasSubstr(" then, rules now)\n"));
}

TEST_F(Tuning, ARecordSeedsItsContractionUnderAnotherEpilogueAndRetiresWhenTheRulesWin) {
  Product("relu", 48);
  Product("tanh", 48, "Tanh");
  Product("narrow", 32);
  const Departures departures = {{"rows", 3}};
  Plant("relu", departures);
  artifacts::Store store(folder_ / "store");
  coordinator::TuningRecords records(store);
  // A round in which the rules are the fastest.
  const auto seeds_of = [&](const std::string& name) {
    Draft<schema::TuningRequest> request;
    request->initRound().initWorkload().setJob(AsData(FirstJobOf(name)));
    coordinator::TuningRound round(request->getRound().asReader(), "team", store, records);
    std::vector<protocol::Outcome> built;
    for (const std::string& job : round.jobs())
      built.emplace_back(compiler::BuildCandidate(*Parsed<schema::CandidateJob>(job)));
    Draft<schema::Measurement> measured;
    auto entrants = measured->initEntrants(
        Parsed<schema::MeasureJob>(round.MeasureJobFor(built))->getKernels().size());
    for (uint32_t i = 0; i < entrants.size(); ++i) entrants[i].setRatio(1 + i);
    const Parsed<schema::RoundResult> result(round.Conclude(*measured, "host", {}));
    std::vector<Departures> seeds;
    for (const auto seed : result->getSeeds()) seeds.push_back(compiler::ReadDepartures(seed));
    return seeds;
  };
  EXPECT_THAT(seeds_of("tanh"), testing::Contains(departures));
  EXPECT_THAT(seeds_of("narrow"), Not(testing::Contains(departures)));
  EXPECT_NE(records.SetFor(""), nullptr);
  seeds_of("relu");
  EXPECT_EQ(records.SetFor(""), nullptr);
}

TEST_F(Tuning, ReplacesAPoorRecordAndGoesOnPastABadModel) {
  Product("m", 48, "Relu", "Softmax");
  WriteFile(folder_ / "bad.onnx", "not a model");
  Plant("m", {}, kPoorSchedule);
  const std::string poor = ScheduleOf(Build("m.onnxtxt"));
  ASSERT_THAT(poor, StartsWith("tuned"));
  const std::string output =
      Expect(1, "tune m.onnxtxt bad.onnx --budget 4s --store store --report tuned.json");
  EXPECT_THAT(output, HasSubstr("bad.onnx"));
  EXPECT_THAT(output, Not(HasSubstr("warning")));
  const Json tuned = Json::parse(Contents(folder_ / "tuned.json"));
  EXPECT_EQ(tuned["kernels"]["distinct"], 2);
  EXPECT_EQ(tuned["models"][1]["status"], "failed");

  const Json after = Build("m.onnxtxt --check");
  EXPECT_NE(ScheduleOf(after), poor);
  EXPECT_EQ(after["tuning"], tuned["tuning"]);
  EXPECT_EQ(after["kernels"]["compiled"], 0);
}

TEST_F(Tuning, NeedsTheSizesOfOpenDimensionsAndTheHardware) {
  Product("m", 48, "Relu", "Identity", "batch");
  EXPECT_THAT(Expect(1, "tune m.onnxtxt"), HasSubstr("'batch' is open"));
  EXPECT_THAT(Expect(2, "tune m.onnxtxt --target aarch64"),
              HasSubstr("this machine is no aarch64"));
  EXPECT_THAT(Expect(2, "tune m.onnxtxt --budget 0"), HasSubstr("--budget"));
  EXPECT_THAT(Expect(0, "tune m.onnxtxt --at batch=9 --budget 2s"),
              HasSubstr("1 kernel: 1 measured"));
  EXPECT_EQ(Compile("m.onnxtxt --check")["models"][0]["check"]["status"], "passed");
}

TEST_F(Tuning, AnInterruptedRunResumes) {
  Product("m", 48);
  const std::string command = "tune m.onnxtxt --budget 8s";
  const pid_t first = Start(command);
  Await(first, "3 of 8 s");
  EXPECT_EQ(Stop(first, SIGINT).status, -SIGINT);
  const std::string second = Expect(0, command);
  EXPECT_THAT(second, StartsWith("resuming after"));
  const pid_t third = Start(command);
  Await(third, " of 8 s");
  EXPECT_THAT(Stop(third, SIGINT).output, Not(HasSubstr("resuming")));
}

TEST_F(Tuning, OnAFarmOnlyAWorkerThatMeasuresDoesAndEveryTeamGains) {
  Product("m", 48);
  Product("other", 32);
  Plant("m", {}, kPoorSchedule);
  Plant("other", {{"rows", 3}});
  const std::string poor = ScheduleOf(Build("m.onnxtxt"));
  ASSERT_THAT(poor, StartsWith("tuned"));
  Expect(0, "keys create speech --role submitter --team speech --store store");
  StartCoordinator();
  StartWorker("-j 1 --no-measure");
  EXPECT_THAT(Expect(3, "tune m.onnxtxt" + As("ci")), HasSubstr("has the hardware to measure"));

  StartWorker("-j 1 --run host");
  Expect(0, "tune m.onnxtxt --budget 3s" + As("ci"));
  const Json built = Compile("m.onnxtxt other.onnxtxt" + As("speech"));
  EXPECT_NE(ScheduleOf(built), poor);
  const Json kept = WaitFor(Submit("m.onnxtxt other.onnxtxt"));
  EXPECT_EQ(kept["tuning"], built["tuning"]);
  EXPECT_EQ(DigestsOf(kept), DigestsOf(built));

  Expect(0, "keys create trusted --role worker --trusted-by vision --store store");
  Await(Start("worker -j 1 --run host" + As("trusted")), "\"connected\"");
  Json checked;
  for (int tries = 0; tries < 50 && checked["status"] != "passed"; ++tries)
    checked = Compile("other.onnxtxt --check --run-on worker" + As("ci"))["models"][0]["check"];
  EXPECT_EQ(checked["status"], "passed") << checked;
}

}  // namespace
}  // namespace kiln::tests
