#include "client/check/onnxruntime_session.h"

#include <algorithm>

#include "base/message.h"
#include "protocol/bundle/describe.h"

namespace kiln::client {
namespace {

std::unique_ptr<Conversation> StartPython(const PeerOptions& options) {
  const std::string_view source = OnnxRuntimeChildSource();
  // With -c, Python would import from the current folder before all others.
  const std::string start = Cat("import sys; sys.path = list(filter(None, sys.path)); ",
                                "exec(sys.stdin.buffer.read(", source.size(), "))");
  auto child = std::make_unique<Conversation>(
      "ONNX Runtime", std::vector<std::string>{options.python, "-c", start}, options.timeout,
      std::vector<std::string>{"ORT_DISABLE_TELEMETRY=1"});
  child->Send(source);
  return child;
}

// Returns the labels of the columns of each output that a ZipMap makes.
nlohmann::json LabelsOf(const runtime::Bundle& bundle) {
  constexpr std::string_view kPrefix = "kiln.labels.";
  nlohmann::json labels = nlohmann::json::object();
  const Parsed<schema::Metadata> metadata(bundle.metadata());
  for (const auto property : metadata->getProperties()) {
    if (const std::string key = AsString(property.getKey()); key.starts_with(kPrefix))
      labels[key.substr(kPrefix.size())] = nlohmann::json::parse(AsString(property.getValue()));
  }
  return labels;
}

void RequireNumpyTypes(capnp::List<schema::Port>::Reader ports) {
  for (const auto port : ports) {
    if (protocol::TypeOf(port) == ElementType::kBFloat16)
      throw Unsupported("'", AsString(port.getName()),
                        "' is bfloat16, which ONNX Runtime cannot exchange with NumPy");
  }
}

}  // namespace

Peer FindOnnxRuntime(const PeerOptions& options) try {
  const nlohmann::json found = StartPython(options)->Ask({{"do", "describe"}}).fields;
  return {found.at("version"), found.at("python")};
} catch (const Error& error) {
  throw InvalidInput("--against onnxruntime cannot use ", options.python, ": ", error.what(),
                     "; run pip install onnxruntime, or name another Python with --python");
}

OnnxRuntimeSession::OnnxRuntimeSession(const PeerOptions& options, const Request& request,
                                       const runtime::Bundle& bundle, int threads, bool optimised) {
  const schema::Program::Reader program = bundle.description().getProgram();
  RequireNumpyTypes(program.getInputs());
  RequireNumpyTypes(program.getOutputs());
  for (const auto port : program.getOutputs()) outputs_.push_back(AsString(port.getName()));
  child_ = StartPython(options);
  child_->Ask({{"do", "open"},
               {"threads", threads},
               {"optimised", optimised},
               {"is_text", compiler::ExtensionOf(request.source) == ".onnxtxt"},
               {"only", request.options.outputs},
               {"overridable", request.options.overridable},
               {"outputs", outputs_},
               {"labels", LabelsOf(bundle)}},
              std::filesystem::absolute(request.source).string());
}

Arrays OnnxRuntimeSession::Run(const Arrays& inputs) {
  const Message answer = AskWith("run", inputs);
  Arrays outputs;
  for (size_t i = 0, start = 0; i < outputs_.size(); ++i) {
    const nlohmann::json& tensor = answer.fields.at("tensors").at(i);
    const std::string type = tensor.at("type");
    const auto* info = std::ranges::find(kElementTypes, type, &ElementInfo::name);
    if (info == kElementTypes.end())
      throw Unsupported("ONNX Runtime gave the output '", outputs_[i], "' as ", type);
    const size_t size = tensor.at("size");
    outputs[outputs_[i]] = {info->type, tensor.at("shape"), answer.bytes.substr(start, size)};
    start += size;
  }
  return outputs;
}

Conversation& OnnxRuntimeSession::ForTurns(const Arrays& inputs) {
  AskWith("prepare", inputs);
  return *child_;
}

Message OnnxRuntimeSession::AskWith(const char* what, const Arrays& inputs) {
  nlohmann::json tensors = nlohmann::json::array();
  std::string bytes;
  for (const auto& [name, array] : inputs) {
    tensors.push_back({{"name", name},
                       {"type", InfoOf(array.type).name},
                       {"shape", array.shape},
                       {"size", array.bytes.size()}});
    bytes += array.bytes;
  }
  return child_->Ask({{"do", what}, {"tensors", tensors}}, bytes);
}

}  // namespace kiln::client
