// Carrying a cache as a file, and auditing one.

#include <gmock/gmock.h>

#include "artifacts/store/store.h"
#include "base/atomic_file.h"
#include "tests/support/command.h"

namespace kiln::tests {
namespace {

using testing::AllOf;
using testing::HasSubstr;

TEST_F(Command, AnExportedCacheHasKernelsAndNoWeights) {
  LargeModel("m", 1);
  const Json first = Compile("m.onnxtxt -o m.kiln");
  Expect(0, "publish m.kiln m:v1");
  Expect(0, "keys signing ci");
  Expect(0, "store export cache --signing-key ci.pem");
  EXPECT_LT(std::filesystem::file_size(folder_ / "cache"), 100'000);
  Expect(0, "store import cache --trust ci.pub --store second");
  const Json second = Compile("m.onnxtxt --store second");
  EXPECT_EQ(second["kernels"]["compiled"], 0);
  EXPECT_EQ(second["models"][0]["bundle_digest"], first["models"][0]["bundle_digest"]);
}

TEST_F(Command, AnImportIsWholeOrNothing) {
  Model("m");
  Compile("m.onnxtxt");
  Expect(0, "keys signing ci");
  Expect(0, "keys signing other");
  Expect(0, "store export signed --signing-key ci.pem");
  Expect(0, "store export plain");
  const std::string import = "store import --store second ";
  EXPECT_THAT(Expect(2, import + "signed"), HasSubstr("--trust"));
  EXPECT_THAT(Expect(1, import + "signed --trust other.pub"), HasSubstr("trusted"));
  EXPECT_THAT(Expect(1, import + "plain --trust ci.pub"), HasSubstr("not signed"));
  const std::string bytes = Contents(folder_ / "plain");
  for (size_t at = 0; at < bytes.size(); at += bytes.size() / 7) {
    std::string flipped = bytes;
    flipped[at] ^= 1;
    for (const std::string& damaged : {flipped, bytes.substr(0, at)}) {
      WriteFile(folder_ / "damaged", damaged);
      EXPECT_THAT(Expect(1, import + "damaged --unsigned"), HasSubstr("damaged: "));
    }
  }
  EXPECT_EQ(Json::parse(Expect(0, "store stats --json --store second"))["entries"], 0);
  Expect(0, import + "plain --unsigned");
  EXPECT_EQ(Compile("m.onnxtxt --store second")["kernels"]["compiled"], 0);
}

TEST_F(Command, AnAuditRebuildsItsShareOfTheHits) {
  SlowModel("m", 10);
  EXPECT_EQ(Compile("m.onnxtxt --audit 100%")["audit"]["kernels"], 0);
  const Json report = Compile("m.onnxtxt --audit 5%");
  EXPECT_EQ(report["audit"], Json::parse(R"({"kernels": 2, "different": []})"));
  EXPECT_EQ(report["kernels"]["compiled"], 0);
  for (const char* share : {"5", "101%", "-1%", "nan%"})
    EXPECT_THAT(Expect(2, Cat("compile m.onnxtxt --audit=", share)), HasSubstr("--audit"));
}

TEST_F(Command, AnAuditFindsAndRepairsAWrongKernel) {
  for (const char* op : {"Exp", "Neg"})
    WriteModel(Cat("g (float[8] x) => (float[8] y) { y = ", op, "(x) }"),
               folder_ / Cat(op, ".onnxtxt"));
  const Json models = Compile("Exp.onnxtxt Neg.onnxtxt --store store")["models"];
  const std::string key = models[0]["kernels"][0]["key"];
  {
    artifacts::Store store(folder_ / "store");
    const auto digest = [](const std::string& text) {
      return Digest::FromText(text).value_or(Digest());
    };
    store.Put(digest(key), store.Get(digest(models[1]["kernels"][0]["key"])).value_or(""),
              {.suppliers = {"faulty-host"}});
  }
  // Other names make it another model, which is linked from the wrong kernel.
  WriteModel("g (float[8] a) => (float[8] b) { b = Exp(a) }", folder_ / "later.onnxtxt");
  Expect(1, "compile later.onnxtxt --check --store store");
  EXPECT_THAT(Expect(1, "compile later.onnxtxt --audit 100% --store store"),
              AllOf(HasSubstr(key), HasSubstr("faulty-host")));
  Expect(0, "compile later.onnxtxt --check --store store");
  Expect(0, "compile later.onnxtxt Exp.onnxtxt --audit 100% --store store");
}

}  // namespace
}  // namespace kiln::tests
