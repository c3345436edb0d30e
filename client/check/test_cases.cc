#include "client/check/test_cases.h"

#include <algorithm>

#include "base/message.h"
#include "client/build/model_paths.h"
#include "compiler/onnx/tensor_file.h"
#include "protocol/bundle/describe.h"

namespace kiln::client {
namespace {

namespace fs = std::filesystem;
using Ports = capnp::List<schema::Port>::Reader;

constexpr std::string_view kSetPrefix = "test_data_set_";

std::vector<fs::path> SetsIn(const fs::path& folder) {
  std::vector<fs::path> sets;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder)) {
    if (entry.path().filename().string().starts_with(kSetPrefix) && entry.is_directory())
      sets.push_back(entry.path());
  }
  std::ranges::sort(sets);
  return sets;
}

// Tensors are matched to ports by name if every port has one, and otherwise by their numbers.
Arrays ReadPorts(const fs::path& set, const std::string& kind, Ports ports) {
  std::vector<compiler::TensorFile> tensors;
  for (fs::path path; fs::exists(path = set / Cat(kind, "_", tensors.size(), ".pb"));)
    tensors.push_back(compiler::ReadTensorFile(path));
  if (tensors.empty() && kind == "output") return {};
  std::map<std::string, size_t> named;
  for (size_t i = 0; i < tensors.size(); ++i) named.emplace(tensors[i].name, i);
  const bool by_name = std::ranges::all_of(
      ToVector(ports), [&](auto port) { return named.contains(AsString(port.getName())); });
  Require(by_name || tensors.size() == ports.size(), set.string(), " has ", tensors.size(), " ",
          kind, "_N.pb files, and the model needs ", ports.size());
  Arrays arrays;
  for (uint32_t i = 0; i < ports.size(); ++i) {
    const std::string name = AsString(ports[i].getName());
    const size_t number = by_name ? named.at(name) : i;
    const compiler::TensorFile& tensor = tensors[number];
    Require(tensor.type == protocol::TypeOf(ports[i]),
            (set / Cat(kind, "_", number, ".pb")).string(), " holds ", tensor.type, ", and '", name,
            "' is ", protocol::TypeOf(ports[i]));
    arrays[name] = {tensor.type, tensor.shape, tensor.bytes};
  }
  return arrays;
}

}  // namespace

fs::path TestDataBeside(const fs::path& model) {
  const fs::path folder = fs::absolute(model).parent_path();
  const bool found =
      fs::exists(folder / Cat(kSetPrefix, 0)) && ModelsMatching(folder, "*").size() == 1;
  return found ? folder : fs::path();
}

std::vector<TestCase> TestCasesFor(schema::Program::Reader program, const TestSettings& test,
                                   uint64_t seed) {
  std::vector<TestCase> cases;
  if (test.data.empty()) {
    FillInputs(program, test, seed, cases.emplace_back().inputs);
    return cases;
  }
  std::vector<fs::path> sets = SetsIn(test.data);
  if (sets.empty()) sets = {test.data};
  cases.reserve(sets.size());
  for (const fs::path& set : sets) {
    cases.push_back({(set / "").parent_path().filename().string(),
                     ReadPorts(set, "input", program.getInputs()),
                     ReadPorts(set, "output", program.getOutputs())});
  }
  return cases;
}

}  // namespace kiln::client
