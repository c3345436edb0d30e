// Publishing, tags and signed bundles.

#include <gmock/gmock.h>

#include <csignal>

#include "base/atomic_file.h"
#include "runtime/kiln_runtime.h"
#include "tests/support/farm_of_processes.h"

namespace kiln::tests {
namespace {

namespace fs = std::filesystem;
using testing::AllOf;
using testing::HasSubstr;

class Registry : public Command {
 protected:
  // Writes NAME.kiln, and returns its digest.
  std::string Build(const std::string& name, const std::string& weights = "1, 2, 3, 4") {
    Model(name, weights);
    return Compile(Cat(name, ".onnxtxt -o ", name, ".kiln"))["models"][0]["bundle_digest"];
  }

  void ExpectFetched(const std::string& arguments, const std::string& bundle) {
    fs::remove(folder_ / "got.kiln");
    Expect(0, "fetch -o got.kiln " + arguments);
    EXPECT_TRUE(Contents(folder_ / "got.kiln") == Contents(folder_ / bundle)) << arguments;
  }

  Json Tags(const std::string& arguments = "") {
    return Json::parse(Expect(0, "tag list --json " + arguments))["tags"];
  }

  KilnStatus OpenSigned(const std::string& bundle, const std::string& keys) {
    KilnBundle* opened = nullptr;
    const KilnStatus status =
        kiln_bundle_open_signed((folder_ / bundle).c_str(), keys.c_str(), &opened);
    kiln_bundle_close(opened);
    return status;
  }
};

TEST_F(Registry, FetchesByTagOrDigest) {
  const std::string digest = Build("a");
  EXPECT_THAT(Expect(0, "publish a.kiln net:v1"), HasSubstr(digest));
  ExpectFetched("net:v1", "a.kiln");
  ExpectFetched(digest, "a.kiln");
  EXPECT_THAT(Expect(1, "fetch net:v -o got.kiln"), HasSubstr("there is no tag 'net:v'"));
  Expect(1, "fetch -o got.kiln " + std::string(64, '0'));
  EXPECT_TRUE(Contents(folder_ / "got.kiln") == Contents(folder_ / "a.kiln"));
}

TEST_F(Registry, RefusesWhatIsNoTagOrNoBundle) {
  Build("a");
  for (const char* tag : {"net", "net:", ":v1", "net:../x", "sha256:v1", "a:b:c"})
    Expect(2, Cat("publish a.kiln ", tag));
  EXPECT_THAT(Expect(1, "publish a.onnxtxt net:v1"), HasSubstr("a.onnxtxt"));
  EXPECT_THAT(Expect(1, "publish a.kiln a.kiln net:v1"), HasSubstr("one bundle for each target"));
  EXPECT_EQ(Tags().size(), 0);
}

TEST_F(Registry, ATagHasOneBundleForEachTargetOfOneModel) {
  Model("m");
  Compile("m.onnxtxt --target x86-64-v2 --target aarch64 --target cuda-sm_80 -o .");
  Expect(0, "publish m.aarch64.kiln m.cuda-sm_80.kiln m:v1");
  EXPECT_THAT(Expect(1, "fetch m:v1 -o got.kiln"), HasSubstr("one of aarch64, cuda-sm_80"));
  Expect(0, "publish m.x86-64-v2.kiln m:v1");
  ExpectFetched("m:v1", "m.x86-64-v2.kiln");
  ExpectFetched("m:v1 --target aarch64", "m.aarch64.kiln");

  Build("retrained", "4, 3, 2, 1");
  Expect(0, "publish retrained.kiln m:v1");
  EXPECT_EQ(Tags().size(), 1);
}

TEST_F(Registry, TagsMoveRollBackAndPinTheirBundles) {
  const std::string first = Build("a");
  Build("b", "4, 3, 2, 1");
  Expect(0, "publish a.kiln net:v1");
  Expect(0, "publish b.kiln net:v2");
  Expect(0, "tag move net:prod " + first);
  Expect(0, "tag move net:prod net:v2");
  Expect(0, "tag remove net:v1");
  Expect(0, "store gc --limit 0");
  EXPECT_EQ(Tags("net:p --history").size(), 2);
  ExpectFetched("net:prod", "b.kiln");
  Expect(0, "tag rollback net:prod");
  ExpectFetched("net:prod", "a.kiln");
  EXPECT_THAT(Expect(1, "tag rollback net:prod"), HasSubstr("no earlier version"));

  Expect(0, "tag remove net:prod");
  Expect(0, "store gc --limit 0");
  Expect(1, "fetch -o got.kiln " + first);
  ExpectFetched("net:v2", "b.kiln");
}

TEST_F(Registry, FineTunesShareChunksInTheStoreAndOnTheWire) {
  LargeModel("base", 1);
  LargeModel("tuned", 2);
  Compile("base.onnxtxt tuned.onnxtxt -o .");
  EXPECT_THAT(Expect(0, "publish base.kiln m:base"), HasSubstr("MB sent"));
  EXPECT_THAT(Expect(0, "publish tuned.kiln m:tuned"), HasSubstr(" B sent"));
  EXPECT_LT(Json::parse(Expect(0, "store stats --json"))["bytes"],
            fs::file_size(folder_ / "base.kiln") * 11 / 10);
  EXPECT_THAT(Expect(0, "fetch m:base -o m.kiln"), HasSubstr("MB received"));
  EXPECT_THAT(Expect(0, "fetch m:tuned -o m.kiln"), HasSubstr(" B received"));
  EXPECT_THAT(Expect(0, "fetch m:base -o other.kiln --reuse m.kiln"), HasSubstr(" B received"));
  EXPECT_TRUE(Contents(folder_ / "m.kiln") == Contents(folder_ / "tuned.kiln"));
  EXPECT_TRUE(Contents(folder_ / "other.kiln") == Contents(folder_ / "base.kiln"));
}

TEST_F(Registry, ABundleSaysWhatItWasMadeOf) {
  Model("m");
  const Json model = Compile("m.onnxtxt -O1 -o m.kiln")["models"][0];
  const std::string shown = Expect(0, "inspect m.kiln");
  for (const char* field : {"source_digest", "compiler", "options"}) {
    EXPECT_NE(model[field], "") << field;
    EXPECT_THAT(shown, HasSubstr(model[field])) << field;
  }
}

TEST_F(Registry, OnlyTrustedSignaturesOpen) {
  Build("plain");
  Expect(0, "keys signing release");
  Expect(0, "keys signing other");
  EXPECT_EQ(fs::status(folder_ / "release.pem").permissions(),
            fs::perms::owner_read | fs::perms::owner_write);
  EXPECT_THAT(Expect(1, "keys signing release"), HasSubstr("exists already"));
  Expect(0, "sign plain.kiln --signing-key release.pem -o signed.kiln");
  const std::string release = Contents(folder_ / "release.pub");
  const std::string other = Contents(folder_ / "other.pub");
  EXPECT_EQ(OpenSigned("signed.kiln", other + release), KILN_OK);
  EXPECT_EQ(OpenSigned("signed.kiln", other), KILN_INVALID_INPUT);
  EXPECT_EQ(OpenSigned("signed.kiln", ""), KILN_INVALID_INPUT);
  EXPECT_EQ(OpenSigned("plain.kiln", release), KILN_INVALID_INPUT);
  EXPECT_THAT(kiln_last_error(), AllOf(HasSubstr("plain.kiln"), HasSubstr("not signed")));
  Expect(0, "bench signed.kiln --trust release.pub");
  Expect(1, "bench signed.kiln --trust other.pub");

  // Its checksums hold, as a forger's would.
  Build("forged", "4, 3, 2, 1");
  WriteFile(folder_ / "forged.kiln",
            Contents(folder_ / "forged.kiln") +
                Contents(folder_ / "signed.kiln").substr(fs::file_size(folder_ / "plain.kiln")));
  EXPECT_EQ(OpenSigned("forged.kiln", release), KILN_INVALID_INPUT);
  Expect(0, "publish signed.kiln m:good");
  Expect(0, "publish forged.kiln m:bad");
  ExpectFetched("m:good --trust release.pub", "signed.kiln");
  EXPECT_THAT(Expect(1, "fetch m:bad --trust release.pub -o got.kiln"), HasSubstr("signature"));
  EXPECT_TRUE(Contents(folder_ / "got.kiln") == Contents(folder_ / "signed.kiln"));
}

TEST_F(FarmOfProcesses, TagsBelongToATeamAndOutliveTheCoordinator) {
  Expect(0, "keys create deploy --role reader --team vision --store store");
  Expect(0, "keys create stranger --role submitter --team speech --store store");
  Model("m");
  const std::string digest = Compile("m.onnxtxt -o m.kiln")["models"][0]["bundle_digest"];
  const pid_t coordinator = StartCoordinator();
  Expect(0, "publish m.kiln m:v1" + As("ci"));
  Stop(coordinator, SIGKILL);
  StartCoordinator();
  EXPECT_THAT(Expect(0, "fetch m:v1 -o got.kiln" + As("deploy")), HasSubstr(digest));
  EXPECT_THAT(Expect(3, "tag remove m:v1" + As("deploy")), HasSubstr("needs the role submitter"));
  EXPECT_THAT(Expect(0, "tag list" + As("stranger")), HasSubstr("no tags"));
  Expect(1, "fetch -o stolen.kiln " + digest + As("stranger"));
  Expect(1, "tag move mine:v1 " + digest + As("stranger"));
}

}  // namespace
}  // namespace kiln::tests
