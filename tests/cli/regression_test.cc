// `kiln compile --check --bench`, `kiln diff` and `kiln explain --against`.

#include <gmock/gmock.h>

#include <pugixml.hpp>

#include "base/atomic_file.h"
#include "tests/support/farm_of_processes.h"

namespace kiln::tests {
namespace {

namespace fs = std::filesystem;
using testing::AllOf;
using testing::HasSubstr;
using testing::Not;

class Regression : public Command {
 protected:
  // Writes the folder NAME, with the bundles and report.json.
  Json Build(const std::string& name, const std::string& arguments = "fleet", int status = 0) {
    fs::create_directory(folder_ / name);
    Expect(status, Cat("compile -o ", name, " --report ", name, "/report.json ", arguments));
    return Json::parse(Contents(folder_ / name / "report.json"));
  }

  std::string Diff(int status, const std::string& flags = "--threshold time=off") {
    return Expect(status, "diff old/report.json new/report.json " + flags);
  }

  void Fleet(const std::string& entries) {
    WriteFile(folder_ / "fleet.toml", "[[model]]\n" + entries);
  }
};

TEST_F(Regression, TheReportHasEachModelsFigures) {
  Model("fleet/good");
  Model("fleet/odd", "1, 2, 3, 4", "StringNormalizer");
  const Json models = Build("new", "fleet --check --bench", 1)["models"];
  const Json& good = models[0];
  EXPECT_EQ(good["check"]["status"], "passed");
  EXPECT_EQ(good["check"]["against"], "reference");
  EXPECT_LT(good["check"]["error"], 1e-6);
  EXPECT_GT(good["bench"]["median_ms"], 0);
  EXPECT_EQ(good["launches"], 2);
  for (const char* field : {"code_bytes", "planned_memory_bytes", "compile_seconds"})
    EXPECT_GT(good[field], 0) << field;
  EXPECT_EQ(models[1]["check"]["status"], "not checked");
  EXPECT_EQ(Build("new", "fleet/good.onnxtxt")["models"][0]["check"], nullptr);
}

TEST_F(Regression, AKernelThatLosesItsScheduleIsOne) {
  WriteModel("g (float[512,512] x) => (int64[?,?] y) { y = ArgMax <axis = 1> (x) }",
             folder_ / "fleet/search.onnxtxt");
  const std::string flags = "--threshold time=off --threshold code=off";
  Build("old");
  Build("new", "fleet -O0");
  EXPECT_THAT(Diff(1, flags),
              AllOf(HasSubstr("ArgMax"), HasSubstr("now has slower code, because")));
  EXPECT_THAT(Diff(0, flags + " --expect search"), HasSubstr("now has slower code"));
  Build("old", "fleet -O0");
  EXPECT_THAT(Diff(0, flags), Not(HasSubstr("slower")));
}

// The first model has no patch below 14 pixels. The second needs a multiple of 8, and the third one
// exact length.
TEST_F(Regression, RandomInputsGetSizesThatSuitTheModel) {
  WriteModel(R"(g (float[N,1,H,W] x) => (float[?,?,?,?] y) {
                  y = MaxPool <kernel_shape = [14, 14], strides = [14, 14]> (x) })",
             folder_ / "fleet/patches.onnxtxt");
  WriteModel(R"(g (float[N,1,H,W] x) => (float[?,?,?,?] y) <float[4] s = {1, 1, 8, 8}> {
                  small = MaxPool <kernel_shape = [8, 8], strides = [8, 8]> (x)
                  large = Resize(small, , s)
                  y = Concat <axis = 1> (x, large) })",
             folder_ / "fleet/skip.onnxtxt");
  WriteModel(R"(g (float[N,T] x) => (float[?,?] y) <int64[2] s = {1, 3000}> {
                  table = ConstantOfShape(s)
                  y = Concat <axis = 0> (x, table) })",
             folder_ / "fleet/speech.onnxtxt");
  const Json report = Build("new", "fleet --check --bench");
  for (const Json& model : report["models"])
    EXPECT_EQ(model["check"]["status"], "passed") << model["name"];
  EXPECT_THAT(Expect(0, "check fleet/patches.onnxtxt"), HasSubstr("'x' [3, 1, 28, 28]"));
}

TEST_F(Regression, WhatCannotRunHereIsNotChecked) {
  Model("fleet/m");
  Build("old", "fleet --target aarch64");
  const Json model = Build("new", "fleet --target aarch64 --check --bench")["models"][0];
  EXPECT_EQ(model["check"]["status"], "not checked");
  EXPECT_THAT(model["check"]["message"], HasSubstr("this CPU lacks"));
  EXPECT_EQ(model["bench"]["status"], "not timed");
  EXPECT_THAT(Diff(0), HasSubstr("1 not fully judged"));
}

TEST_F(Regression, InputsStayInTheirRanges) {
  WriteModel("g (int64[N] id) => (float[N] y) <float[3] t = {1, 2, 3}> { y = Gather(t, id) }",
             folder_ / "m.onnxtxt");
  const std::string entry = "path = 'm.onnxtxt'\ntest_dims = { N = 50 }\n";
  Fleet(entry + "ranges = { id = [-3, 2] }");
  EXPECT_EQ(Build("new", "fleet.toml --check")["models"][0]["check"]["status"], "passed");
  Fleet(entry + "ranges = { id = [0, 3] }");
  EXPECT_EQ(Build("new", "fleet.toml --check", 1)["models"][0]["check"]["status"], "failed");
  Fleet(entry + "ranges = { ids = [0, 2] }");
  EXPECT_THAT(Expect(1, "compile fleet.toml --check"), HasSubstr("'ids'"));
  Fleet(entry + "ranges = { id = [2, 0] }");
  EXPECT_THAT(Expect(2, "compile fleet.toml"), HasSubstr("fleet.toml: line 4"));
}

TEST_F(Regression, ReferenceOutputsAreCachedByModelAndInputs) {
  const auto entries = [&] {
    return Json::parse(Expect(0, "store stats --json"))["entries"].get<int>();
  };
  Model("fleet/m");
  Build("new");
  const int before = entries();
  Build("new", "fleet --check");
  Build("new", "fleet --check");
  EXPECT_EQ(entries(), before + 1);
  Build("new", "fleet --check --seed 2");
  EXPECT_EQ(entries(), before + 2);
  Model("fleet/m", "4, 3, 2, 9");
  EXPECT_EQ(Build("new", "fleet --check")["models"][0]["check"]["status"], "passed");
}

TEST_F(Regression, OnlyNewFailuresAndVanishedModelsFail) {
  Model("fleet/broken", "1, 2, 3, 4", "StringNormalizer");
  Model("fleet/fine");
  Model("fleet/fragile");
  Model("fleet/retired");
  Build("old", "fleet", 1);
  Build("new", "fleet", 1);
  EXPECT_THAT(Diff(0, ""), HasSubstr("4 models: 0 regressed, 1 still failing, 3 unchanged"));

  Model("fleet/fragile", "1, 2, 3, 4", "StringNormalizer");
  fs::remove(folder_ / "fleet/retired.onnxtxt");
  Build("new", "fleet", 1);
  EXPECT_THAT(Diff(1), AllOf(HasSubstr("regressed: fragile"), HasSubstr("regressed: retired"),
                             HasSubstr("has vanished"), Not(HasSubstr("fine"))));
  Diff(1, "--expect fragile");
  Diff(0, "--expect fragile --expect retired");
  Fleet("path = 'fleet/fragile.onnxtxt'\nname = 'fragile'\nexpect_failure = true");
  Build("new", "fleet.toml", 1);
  Diff(0, "--expect retired --expect broken --expect fine");
}

TEST_F(Regression, AChangePastAThresholdFailsAndNamesItsGroups) {
  Model("fleet/m");
  Build("old");
  Model("fleet/m", "1, 2, 3, 4", "Sigmoid");
  Build("new");
  const std::string lenient = "--threshold time=off --threshold code=off --threshold memory=off ";
  EXPECT_THAT(Diff(0, lenient),
              AllOf(HasSubstr("Sigmoid"), HasSubstr("is gone"), Not(HasSubstr("MatMul"))));
  Build("new", "fleet --no-fuse");
  EXPECT_THAT(Diff(1, lenient),
              HasSubstr("launches went from 2 to 3 (+50.0%; the threshold is 10%)"));
  Diff(0, lenient + "--threshold launches=50%");
  EXPECT_THAT(Diff(2, "--threshold speed=5%"), HasSubstr("'speed' is none of"));
}

// Plain loops are tens of times slower, so no machine's noise decides this.
TEST_F(Regression, SpeedIsJudgedByRunningBothBundles) {
  WriteModel("g (float[96,96] a, float[96,96] b) => (float[96,96] y) { y = MatMul(a, b) }",
             folder_ / "fleet/m.onnxtxt");
  Json claimed = Build("old", "fleet --bench");
  claimed["models"][0]["bench"]["median_ms"] = 1e6;
  WriteFile(folder_ / "old/report.json", claimed.dump());
  Build("new", "fleet --schedule none");
  EXPECT_THAT(Diff(1, ""), HasSubstr("a run went from"));
  fs::copy_file(folder_ / "new/m.kiln", folder_ / "old/m.kiln",
                fs::copy_options::overwrite_existing);
  EXPECT_THAT(Diff(0, ""), HasSubstr("has changed since its report was written"));
}

TEST_F(Regression, NamesStayText) {
  const std::string name = "<script>alert(1)</script>";
  Model("fleet/" + name);
  Build("old");
  Model("fleet/" + name, "1, 2, 3, 4", "StringNormalizer");
  Json report = Build("new", "fleet", 1);
  report["models"].push_back(report["models"][0]);
  report["models"][1]["name"] = "../x``\n# [a](b) \x01]]>";
  WriteFile(folder_ / "new/report.json", report.dump());
  Diff(1, "--junit junit.xml --markdown summary.md");

  pugi::xml_document junit;
  ASSERT_TRUE(junit.load_file((folder_ / "junit.xml").c_str()));
  EXPECT_EQ(junit.select_node("//testcase[failure]").node().attribute("name").value(), name);
  EXPECT_EQ(junit.select_nodes("//script").size(), 0);
  EXPECT_THAT(Contents(folder_ / "junit.xml"), Not(HasSubstr("&#01")));
  EXPECT_THAT(Contents(folder_ / "summary.md"),
              AllOf(HasSubstr("\n- ` " + name + " ` for"), HasSubstr("\n- ``` ../x`` # [a](b) ")));

  Fleet("path = 'fleet/" + name + ".onnxtxt'\nname = '../x'");
  EXPECT_THAT(Expect(2, "compile fleet.toml -o new"), HasSubstr("a plain relative path"));
}

TEST_F(Regression, ABadReportIsRefusedByField) {
  Model("fleet/m");
  Build("old");
  Json report = Build("new");
  const auto refusal = [&](const std::string& text) {
    WriteFile(folder_ / "new/report.json", text);
    return Diff(2);
  };
  EXPECT_THAT(refusal(report.dump().substr(0, 50)), HasSubstr("new/report.json: a report is JSON"));
  EXPECT_THAT(refusal(std::string(100'000, '[') + std::string(100'000, ']')),
              HasSubstr("must be an object"));
  EXPECT_THAT(refusal(R"({"version": 2})"), HasSubstr("no report of version 1"));
  WriteFile(folder_ / "new/report.json", "\xEF\xBB\xBF" + report.dump() + "\r\n");
  Diff(0);
  report["models"][0]["launches"] = "two";
  EXPECT_THAT(refusal(report.dump()), HasSubstr("models: entry 0: 'launches' has the wrong type"));
}

TEST_F(Regression, ExplainSaysWhyAKernelMissed) {
  Model("fleet/m");
  Json report = Build("old", "fleet --target x86-64-v2");
  const auto why = [&](const std::string& flags) {
    return Expect(0, "explain fleet/m.onnxtxt --against old/report.json --target " + flags);
  };
  EXPECT_THAT(why("x86-64-v2"), Not(HasSubstr("miss,")));
  EXPECT_THAT(why("x86-64-v3"),
              HasSubstr("miss, for its target (x86-64-v2 then, x86-64-v3 now)\n"));
  EXPECT_THAT(why("x86-64-v2 --schedule none"),
              HasSubstr("miss, for its schedule (rules then, none now)\n"));
  EXPECT_THAT(why("x86-64-v2 --no-fuse"), HasSubstr("miss, for its options"));
  Model("fleet/m", "1, 2, 3, 4", "Sigmoid");
  EXPECT_THAT(why("x86-64-v2"), AllOf(HasSubstr("miss, for its graph"), HasSubstr("hit: ")));
  report["models"][0]["compiler"] = "earlier";
  for (Json& kernel : report["models"][0]["kernels"]) kernel["key"] = "other";
  WriteFile(folder_ / "old/report.json", report.dump());
  EXPECT_THAT(why("x86-64-v2"), HasSubstr("miss, for its compiler (earlier then, "));
}

TEST_F(FarmOfProcesses, ChecksRunOnlyOnWorkersThatTheTeamTrusts) {
  Expect(0, "keys create bench --role worker --trusted-by vision --store store");
  Expect(0, "keys create theirs --role submitter --team speech --store store");
  LargeModel("m", 1);
  const pid_t coordinator = StartCoordinator();
  StartWorker("-j 1 --run x86-64-v2");
  const auto model = [&](const std::string& key) {
    return Compile("m.onnxtxt --target x86-64-v2 --check --bench --run-on worker" +
                   As(key))["models"][0];
  };
  EXPECT_THAT(model("ci")["check"]["message"], HasSubstr("no worker that the team vision trusts"));
  EXPECT_LT(Json::parse(Expect(0, "store stats --json --store store"))["bytes"], 1'000'000);

  Start("worker -j 1 --run x86-64-v2" + As("bench"));
  Await(coordinator, R"("key":"bench")");
  const Json checked = model("ci");
  EXPECT_EQ(checked["check"]["status"], "passed");
  EXPECT_EQ(checked["bench"]["status"], "timed");
  EXPECT_EQ(model("theirs")["check"]["status"], "not checked");
  EXPECT_THAT(Expect(2, "worker --run aarch64" + As("bench")), HasSubstr("aarch64"));
}

}  // namespace
}  // namespace kiln::tests
