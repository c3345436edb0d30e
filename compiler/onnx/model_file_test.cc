#include "compiler/onnx/model_file.h"

#include <gmock/gmock.h>

#include <fstream>

#include "base/error.h"
#include "base/temporary_folder.h"
#include "compiler/ir/graph_text.h"
#include "compiler/onnx/import.h"

namespace kiln::compiler {
namespace {

namespace fs = std::filesystem;

using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::Not;
using testing::SizeIs;
using testing::ThrowsMessage;

// Every model has one more weight, which holds its metadata.
constexpr size_t kMetadata = 1;

class ModelFileTest : public testing::Test {
 protected:
  fs::path Write(const std::string& name, const std::string& bytes) const {
    fs::path path = folder_.path() / name;
    fs::create_directories(path.parent_path());
    std::ofstream(path, std::ios::binary) << bytes;
    return path;
  }

  ModelFile Open(const std::string& graph, const std::vector<std::string>& outputs = {}) const {
    const std::string header = R"(<ir_version: 9, opset_import: ["" : 20, "local" : 1]>)";
    return ModelFile(Write("model/model.onnxtxt", header + graph), outputs);
  }

  static std::string Imported(const ModelFile& file) {
    return PrintGraph(Import(file.stripped(), {}).graph);
  }

 private:
  TemporaryFolder folder_;
};

std::string AddingWeight(const std::string& data) {
  return "g (float[2] x) => (float y) <float[2] w = " + data + "> { y = Add(x, w) }";
}

TEST_F(ModelFileTest, RetrainingChangesTheWeightsButNotTheStrippedModel) {
  const std::string before = Open(AddingWeight("{1, 2}")).stripped();
  const ModelFile after = Open(AddingWeight("{3, 4}"));
  EXPECT_EQ(after.stripped(), before);
  EXPECT_THAT(Imported(after), HasSubstr("weight() {index=0} : float32[2]"));
  ASSERT_THAT(after.weights(), SizeIs(1 + kMetadata));
  EXPECT_EQ(PrintAttributes({{"value", after.WeightTensor(0)}}), " {value=<float32[2] 3, 4>}");
}

TEST_F(ModelFileTest, AConstantIsKeptForItsRoleAndNotForItsSize) {
  const ModelFile file = Open(R"(
    g (float[6] x) => (float y) <float three = {3}, int64[1] rows = {2}, int64[1] columns = {3}> {
      scale = Constant <value_float = 0.5> ()
      scaled = Mul(x, scale)
      cubed = Pow(scaled, three)
      shape = Concat <axis = 0> (rows, columns)
      y = Reshape(cubed, shape)
    })");
  ASSERT_THAT(file.weights(), SizeIs(1 + kMetadata));
  EXPECT_EQ(file.WeightTensor(0).data[0].real, 0.5);
  EXPECT_THAT(Imported(file), AllOf(HasSubstr("weight() {index=0} : float32[]"),
                                    HasSubstr("constant() {value=<float32[] 3>}"),
                                    HasSubstr(R"(: float32[2, 3] from "Reshape)")));
}

TEST_F(ModelFileTest, MetadataAndLineEndingsDoNotChangeTheStrippedModel) {
  const std::string graph = AddingWeight("{1, 2}");
  const std::string header =
      "\xEF\xBB\xBF<ir_version: 10, producer_name: \"exporter\", doc_string: \"notes\",\r\n"
      "opset_import: [\"\" : 20, \"local\" : 1]>\r\n";
  EXPECT_EQ(ModelFile(Write("other.ONNXTXT", header + graph)).stripped(), Open(graph).stripped());
}

TEST_F(ModelFileTest, KeepsOnlyWhatTheChosenOutputsNeed) {
  const std::string graph = R"(
    g (float[2] x, float[2] z) => (float y) <float[2] w = {1, 2}> {
      hidden = Neg(x)
      y = Sum(hidden, z, w)
    })";
  EXPECT_THAT([&] { Open(graph, {"missing"}); },
              ThrowsMessage<Error>(HasSubstr(R"(there is no value "missing" to output)")));
  const ModelFile file = Open(graph, {"hidden"});
  EXPECT_THAT(file.input_names(), ElementsAre("x"));
  EXPECT_THAT(file.weights(), SizeIs(kMetadata));
  EXPECT_THAT(Imported(file),
              AllOf(HasSubstr("%1 = neg(%0)"), HasSubstr("return(%1)"), Not(HasSubstr("add("))));
}

TEST_F(ModelFileTest, InlinesTheModelsOwnFunctionsUnlessTheyAreRecursive) {
  const auto calling = [](const std::string& body) {
    return R"(g (float[2] x) => (float y) { y = local.F(x) }
              <domain: "local", opset_import: ["" : 20, "local" : 1]> F (a) => (b) {)" +
           body + "}";
  };
  EXPECT_THAT(Imported(Open(calling("b = Neg(a)"))), HasSubstr("%1 = neg(%0)"));
  EXPECT_THAT([&] { Open(calling("b = local.F(a)")); },
              ThrowsMessage<Error>(HasSubstr("functions call themselves")));
}

TEST_F(ModelFileTest, ReadsExternalDataFromItsOffset) {
  Write("model/w.bin", "abcdefghijklmnop");
  const ModelFile file = Open(AddingWeight(R"(["location": "w.bin", "offset": "4"])"));
  ASSERT_THAT(file.weights(), SizeIs(1 + kMetadata));
  EXPECT_EQ(file.weights()[0].bytes, "efghijkl");
  ASSERT_THAT(file.Files(), SizeIs(2));
  const std::string_view own = file.Files().begin()->second->bytes();
  EXPECT_EQ(file.ComputeDigest([] {}), DigestOf(Cat(own, "abcdefghijklmnop")));
}

TEST_F(ModelFileTest, RefusesExternalDataThatIsShortOrOutsideTheFolder) {
  Write("model/w.bin", "abcdefgh");
  EXPECT_THAT([&] { Open(AddingWeight(R"(["location": "w.bin", "offset": "1"])")); },
              ThrowsMessage<Error>(HasSubstr(R"(tensor "w": external data "w.bin" is truncated)")));
  const fs::path outside = Write("outside.bin", "abcdefgh");
  fs::create_symlink(outside, outside.parent_path() / "model/link.bin");
  for (const char* location : {"../outside.bin", "link.bin"}) {
    EXPECT_THAT([&] { Open(AddingWeight(Cat(R"(["location": ")", location, R"("])"))); },
                ThrowsMessage<Error>(HasSubstr("outside the model's folder")));
  }
}

// These encode the two kinds of field of a protocol buffer, for numbers and lengths below 128.
std::string Number(int field, int value) {
  return {static_cast<char>(field << 3), static_cast<char>(value)};
}
std::string Bytes(int field, const std::string& bytes) {
  return std::string{static_cast<char>(field << 3 | 2), static_cast<char>(bytes.size())} + bytes;
}

// Returns a binary ModelProto whose output is its one initializer, a float[2] with `raw_data`.
std::string BinaryModel(const std::string& raw_data) {
  const std::string tensor = Number(1, 2) + Number(2, 1) + Bytes(8, "w") + Bytes(9, raw_data);
  const std::string graph = Bytes(5, tensor) + Bytes(12, Bytes(1, "w"));
  return Bytes(7, graph) + Bytes(8, Number(2, 20));
}

TEST_F(ModelFileTest, LeavesTheWeightsOfABinaryModelInTheMappedFile) {
  const std::string bytes = BinaryModel("abcdefgh");
  const ModelFile file(Write("model.onnx", bytes));
  ASSERT_THAT(file.weights(), SizeIs(1 + kMetadata));
  EXPECT_EQ(file.weights()[0].bytes.data() - file.weights()[0].file->bytes().data(),
            bytes.find("abcdefgh"));
  EXPECT_EQ(file.weights()[0].bytes, "abcdefgh");
  EXPECT_THAT(file.stripped(), Not(HasSubstr("abcdefgh")));
  EXPECT_THAT(Imported(file), HasSubstr("%0 = weight() {index=0} : float32[2]"));
}

TEST_F(ModelFileTest, NoticesABinaryModelThatIsCutShortAtAnyByte) {
  const std::string bytes = BinaryModel("abcdefgh");
  for (size_t size = 1; size < bytes.size(); ++size) {
    EXPECT_THAT([&] { return ModelFile(Write("model.onnx", bytes.substr(0, size))).stripped(); },
                ThrowsMessage<Error>(HasSubstr("the file is truncated")))
        << size;
  }
}

TEST_F(ModelFileTest, SaysWhatIsWrongWithAFileThatIsNotAModel) {
  const auto refusal = [&](const std::string& name, const std::string& bytes) -> std::string {
    const std::optional<Error> error = RefusalOf([&] { const ModelFile file(Write(name, bytes)); });
    return error ? error->what() : "accepted";
  };
  EXPECT_THAT(refusal("a.onnx", ""), HasSubstr("the file is empty"));
  EXPECT_THAT(refusal("a.onnx", "version https://git-lfs"), HasSubstr("run git lfs pull"));
  EXPECT_THAT(refusal("a.onnx", BinaryModel("abcd")),
              HasSubstr(R"(tensor "w": a float32[2] takes 8 bytes, and it has 4)"));
  EXPECT_THAT(refusal("a.onnxtxt", "g (float[2] x"), HasSubstr("cannot parse the text"));
  EXPECT_THAT(refusal("a.onnxtxt", std::string(kMaxTextNesting + 1, '{')),
              HasSubstr("brackets are nested"));
}

}  // namespace
}  // namespace kiln::compiler
