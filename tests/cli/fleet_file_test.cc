#include <gmock/gmock.h>

#include "base/atomic_file.h"
#include "client/build/inputs.h"
#include "tests/support/harness.h"

namespace kiln::tests {
namespace {

using client::Request;

namespace fs = std::filesystem;
using testing::ElementsAre;
using testing::HasSubstr;

class FleetFile : public testing::Test {
 protected:
  void SetUp() override {
    for (const char* file : {"a.onnx", "v/b.onnx", "v/b.onnx.data", "v/._b.onnx", "v/w/c.ONNX",
                             ".old/d.onnx", "e[1].onnx"})
      WriteFile(folder_ / file, "");
    fs::create_directory_symlink(folder_, folder_ / "v/loop");
  }

  std::vector<Request> Read(const std::string& text, const client::Overrides& overrides = {}) {
    WriteFile(folder_ / "fleet.toml", text);
    return client::ExpandInputs({folder_ / "fleet.toml"}, overrides);
  }

  std::vector<std::string> Matches(const std::string& pattern) {
    std::vector<std::string> names;
    for (const Request& request : Read("[[model]]\npath = '" + pattern + "'"))
      names.push_back(request.name);
    return names;
  }

  // The folder's own name is no pattern.
  fs::path folder_ = FreshFolder() / "models [*]";
};

TEST_F(FleetFile, FindsModelsByPattern) {
  EXPECT_THAT(Matches("*.onnx"), ElementsAre("a", "e[1]"));
  EXPECT_THAT(Matches("*/[ab].onn?"), ElementsAre("v/b"));
  EXPECT_THAT(Matches("**"), ElementsAre("a", "e[1]", "v/b", "v/w/c"));
  EXPECT_THAT(Matches("v/**/*"), ElementsAre("v/b", "v/w/c"));
  EXPECT_THAT(Matches("v"), ElementsAre("v/b", "v/w/c"));
  EXPECT_THAT(Matches("e[1].onnx"), ElementsAre("e[1]"));
}

TEST_F(FleetFile, TheCommandLineOverridesAModelWhichOverridesPatternsAndDefaults) {
  const std::string text = R"(
      [defaults]
      level = 1
      fuse = false
      [[model]]
      path = "v/**"
      dims = { N = 2 }
      [[model]]
      path = "./v/b.onnx"
      level = 0
      schedule = "none"
      precision = "bf16"
      winograd = true
      strassen = true
      outputs = ["y"])";
  const std::vector<Request> requests = Read(text);
  ASSERT_EQ(requests.size(), 2);
  EXPECT_EQ(requests[0].shared_shapes.dimensions.at("N"), 2);
  EXPECT_TRUE(requests[0].options.level == 1 && !requests[0].options.fuse &&
              requests[0].options.schedule);
  EXPECT_TRUE(requests[1].options.level == 0 && !requests[1].options.fuse &&
              !requests[1].options.schedule);
  EXPECT_EQ(requests[0].options.precision, client::Precision::kFp32);
  EXPECT_EQ(requests[1].options.precision, client::Precision::kBf16);
  EXPECT_FALSE(requests[0].options.winograd || requests[0].options.strassen);
  EXPECT_TRUE(requests[1].options.winograd && requests[1].options.strassen);
  EXPECT_THAT(requests[1].options.outputs, ElementsAre("y"));
  EXPECT_EQ(Read(text, {.choices = {.level = 2}})[1].options.level, 2);
}

TEST_F(FleetFile, NamesTheLineAndTheNearestKey) {
  const std::vector<std::pair<std::string, std::string>> mistakes = {
      {"[[models]]", "line 1: there is no key 'models'; the nearest is 'model'"},
      {"[default]", "line 1: there is no key 'default'; the nearest is 'defaults'"},
      {"[defaults]\n\nShape = 1", "line 3: there is no key 'Shape'; the nearest is 'shapes'"},
      {"[[model]]\npaht = 'a.onnx'", "line 2: there is no key 'paht'; the nearest is 'path'"},
      {"[[model]]\npath = 'x/*.onnx'", "line 2: no .onnx or .onnxtxt file matches"},
      {"[[model]]\npath = '*.onnx'\nname = 'n'", "line 3: a folder or a pattern takes no 'name'"},
      {"[[model]]\npath = 'a.onnx'\nlevel = 9", "line 3: 'level' must be"},
      {"[[model]]\npath = 'a.onnx'\nfuse = 'no'", "line 3: 'fuse' must be"},
      {"[[model]]\npath = 'a.onnx'\nprecision = 16", "line 3: 'precision' must be"},
      {"[[model]]\npath = 'a.onnx'\nname = '../n'", "line 3: a name must be"}};
  for (const auto& [text, message] : mistakes)
    EXPECT_THAT(ErrorOf([&] { Read(text); }), HasSubstr("fleet.toml: " + message));
}

}  // namespace
}  // namespace kiln::tests
