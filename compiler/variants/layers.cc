#include "compiler/variants/layers.h"

#include <onnx/onnx_pb.h>

#include <algorithm>
#include <ranges>
#include <set>

#include "base/error.h"
#include "compiler/ir/tensor.h"
#include "protocol/checkpoint/elements.h"

namespace kiln::compiler {
namespace {

using onnx::NodeProto;
using protocol::StoredTensor;

int64_t IntegerOf(const NodeProto& node, const char* name, int64_t otherwise = 0) {
  const auto found = std::ranges::find(node.attribute(), name, &onnx::AttributeProto::name);
  return found == node.attribute().end() ? otherwise : found->i();
}

std::string PropertyOf(const NodeProto& node, const char* key) {
  const auto found =
      std::ranges::find(node.metadata_props(), key, &onnx::StringStringEntryProto::key);
  return found == node.metadata_props().end() ? "" : found->value();
}

// onnxscript keeps the name of a weight into which it has folded a batch norm.
bool HasFoldedNorm(const NodeProto& node) {
  return PropertyOf(node, "pkg.onnxscript.rewriter.rule_name").find("FuseBatchNorm") !=
         std::string::npos;
}

bool TakesParameters(const NodeProto* node) {
  static const std::set<std::string> ops = {"Conv",       "ConvTranspose", "DequantizeLinear",
                                            "GRU",        "Gemm",          "LSTM",
                                            "MatMulBnb4", "MatMulNBits",   "RNN"};
  return ops.contains(node->op_type());
}

std::vector<std::string> Split(const std::string& text, char separator) {
  std::vector<std::string> parts;
  for (const auto part : std::views::split(text, separator))
    parts.emplace_back(part.begin(), part.end());
  return parts;
}

// Returns the module in which a node ran. PyTorch's exporter lists the modules around it, as in
// ['', 'a', 'a.b', 'linear']. Its older one names it as in /a/a.0/b/MatMul, which is in a.0.b.
std::string ModuleOf(const NodeProto& node) {
  const std::vector<std::string> scopes =
      Split(PropertyOf(node, "pkg.torch.onnx.name_scopes"), '\'');
  if (scopes.size() >= 5) return scopes.end()[-4];
  if (!node.name().starts_with('/')) return "";
  const std::vector<std::string> parts = Split(node.name(), '/');
  std::vector<std::string> kept;
  for (size_t i = 1; i + 1 < parts.size(); ++i) {
    if (!parts[i + 1].starts_with(parts[i] + ".")) kept.push_back(parts[i]);
  }
  return Join(kept, ".");
}

// Returns what comes before `ending` in a parameter's name, to which a quantiser may have added.
std::string ModuleOfParameter(const std::string& name, const char* ending) {
  const size_t end = name.rfind(ending);
  return end == std::string::npos ? "" : name.substr(0, end);
}

// The weights of MatMulNBits, in the layout that ONNX Runtime documents.
struct BlockQuantised {
  StoredTensor codes;
  StoredTensor scales;
  const StoredTensor* zero_points;
  int64_t bits;
  int64_t block;
  int64_t inputs;

  int FieldAt(std::string_view bytes, int64_t index) const {
    return static_cast<uint8_t>(bytes.at(index * bits / 8)) >> (index * bits % 8) &
           ((1 << bits) - 1);
  }

  std::vector<float> operator()(int64_t output) const {
    const int64_t blocks = (inputs + block - 1) / block;
    const int64_t padded = (blocks * bits + 7) / 8 * 8 / bits;
    std::vector<float> row(inputs);
    for (int64_t i = 0; i < inputs; ++i) {
      const int64_t at = output * blocks + i / block;
      auto zero = static_cast<float>(1 << (bits - 1));
      if (zero_points != nullptr) {
        zero = IsFloat(zero_points->type)
                   ? protocol::NumberAt(zero_points->type, zero_points->bytes, at)
                   : static_cast<float>(FieldAt(zero_points->bytes, output * padded + i / block));
      }
      row[i] = (static_cast<float>(FieldAt(codes.bytes, output * blocks * block + i)) - zero) *
               protocol::NumberAt(scales.type, scales.bytes, at);
    }
    return row;
  }
};

class ExportReader {
 public:
  ExportReader(const onnx::ModelProto& model, ModelSource& source) : source_(source) {
    Index(model.graph(), false);
    for (const std::string& name : repeated_) {
      result_.initializers.erase(name);
      shapes_.erase(name);
      producers_.erase(name);
    }
    for (auto& [name, initializer] : result_.initializers) {
      initializer.uses = UsesOf(name);
      initializer.is_folded = model.producer_name() == "pytorch" && !IsParameterName(name) &&
                              std::ranges::none_of(readers_[name], TakesParameters);
      if (std::ranges::any_of(readers_[name], HasFoldedNorm,
                              [](auto* node) -> auto& { return *node; })) {
        initializer.doubt = "the exporter has folded a batch norm into it";
      } else if (initializer.uses > 1 && model.producer_name() == "pytorch") {
        initializer.doubt =
            "the exporter may have merged other parameters of the same value with it";
      }
    }
    for (const NodeProto* node : nodes_) AddLayerOf(*node);
    for (const Layer& layer : result_.layers) {
      if (!layer.is_quantised) result_.initializers.at(layer.weight).is_folded = false;
    }
  }

  ExportedModel Take() { return std::move(result_); }

 private:
  void Index(const onnx::GraphProto& graph, bool is_nested) {
    for (const onnx::TensorProto& tensor : graph.initializer()) {
      const std::vector<int64_t> shape(tensor.dims().begin(), tensor.dims().end());
      if (!shapes_.emplace(tensor.name(), shape).second) repeated_.insert(tensor.name());
      const std::optional<ElementType> type = ElementTypeNumbered(tensor.data_type());
      if (!type) continue;
      std::string_view bytes = source_.OutsideDataOf(tensor);
      if (bytes.empty()) bytes = source_.DataOf(tensor, 0);
      // A tensor of the wrong size is reported when the model is stripped.
      if (!bytes.empty() && std::ssize(bytes) == CountElements(shape) * BytesOf(*type))
        result_.initializers[tensor.name()] = {{*type, shape, bytes}, 0, is_nested};
    }
    for (const onnx::ValueInfoProto& output : graph.output()) outputs_.insert(output.name());
    for (const NodeProto& node : graph.node()) {
      for (const std::string& input : node.input()) readers_[input].push_back(&node);
      for (const std::string& output : node.output()) {
        if (!producers_.emplace(output, &node).second) repeated_.insert(output);
      }
      for (const onnx::AttributeProto& attribute : node.attribute()) {
        if (attribute.has_g()) Index(attribute.g(), true);
      }
      if (node.input_size() >= 2 && node.output_size() == 1) nodes_.push_back(&node);
    }
  }

  static bool IsConversion(const NodeProto& node) {
    return node.op_type() == "Transpose" || node.op_type() == "Cast" ||
           node.op_type() == "Identity";
  }

  int64_t UsesOf(const std::string& name) {
    int64_t uses = 0;
    std::set<std::string> seen = {name};
    for (std::vector<std::string> values = {name}; !values.empty();) {
      const std::string value = std::move(values.back());
      values.pop_back();
      uses += outputs_.contains(value) ? 1 : 0;
      for (const NodeProto* reader : readers_[value]) {
        if (!IsConversion(*reader) || reader->output_size() != 1) {
          uses += reader->op_type() == "Shape" ? 0 : 1;
        } else if (seen.insert(reader->output(0)).second) {
          values.push_back(reader->output(0));
        }
      }
    }
    return uses;
  }

  const NodeProto* ProducerOf(const std::string& value) const {
    const auto found = producers_.find(value);
    return found == producers_.end() || found->second->input_size() == 0 ? nullptr : found->second;
  }

  const NodeProto* OnlyReaderOf(const NodeProto* node, const char* op) {
    if (node == nullptr || node->output_size() == 0) return nullptr;
    const std::vector<const NodeProto*>& readers = readers_[node->output(0)];
    return readers.size() == 1 && readers[0]->op_type() == op ? readers[0] : nullptr;
  }

  const StoredTensor* TensorAt(const NodeProto& node, int input) const {
    if (input >= node.input_size()) return nullptr;
    const auto found = result_.initializers.find(node.input(input));
    return found == result_.initializers.end() ? nullptr : &found->second.tensor;
  }

  // Follows `value` back to an initializer, and describes it in `layer`. Returns false if it leads
  // to no matrix.
  bool TraceMatrix(std::string value, Layer& layer) const {
    constexpr int kMostSteps = 8;
    std::optional<ElementType> type;
    bool is_blocked = false;
    for (int i = 0; const NodeProto* node = ProducerOf(value); ++i) {
      const bool dequantises =
          node->op_type() == "DequantizeLinear" && TensorAt(*node, 1) != nullptr;
      if (i == kMostSteps || (!IsConversion(*node) && !dequantises)) return false;
      const bool keeps_order = node->attribute_size() == 1 && node->attribute(0).ints_size() == 2 &&
                               node->attribute(0).ints(0) == 0;
      if (node->op_type() == "Transpose" && !keeps_order)
        layer.has_inputs_first = !layer.has_inputs_first;
      if (!type && node->op_type() == "Cast") type = ElementTypeNumbered(IntegerOf(*node, "to"));
      if (!type && dequantises) type = TensorAt(*node, 1)->type;
      is_blocked |= IntegerOf(*node, "block_size") > 0;
      value = node->input(0);
    }
    const auto shape = shapes_.find(value);
    if (shape == shapes_.end() || shape->second.size() < 2) return false;
    const bool is_convolution = layer.kind == Layer::Kind::kConvolution;
    if (is_convolution ? layer.has_inputs_first : shape->second.size() > 2) return false;
    layer.weight = value;
    layer.outputs = shape->second[layer.has_inputs_first ? 1 : 0];
    layer.inputs = layer.outputs > 0 ? CountElements(shape->second) / layer.outputs : 0;
    const auto known = result_.initializers.find(value);
    layer.is_quantised = known == result_.initializers.end() || !IsFloat(known->second.tensor.type);
    if (known != result_.initializers.end() && !is_blocked)
      layer.row = std::bind_front(RowOf, known->second.tensor, layer.has_inputs_first);
    if (!type && !layer.is_quantised) type = known->second.tensor.type;
    layer.type = type.value_or(ElementType::kFloat32);
    return true;
  }

  bool DescribePacked(const NodeProto& node, Layer& layer) const {
    const StoredTensor* codes = TensorAt(node, 1);
    const StoredTensor* scales = TensorAt(node, 2);
    if (codes == nullptr || scales == nullptr || IntegerOf(node, "transB", 1) == 0) return false;
    layer.weight = node.input(1);
    layer.type = scales->type;
    layer.inputs = IntegerOf(node, "K");
    layer.outputs = IntegerOf(node, "N");
    layer.is_quantised = true;
    const int64_t bits = IntegerOf(node, "bits", 4);
    const int64_t block = IntegerOf(node, "block_size");
    const int64_t most = 4 * codes->elements();
    if (layer.inputs <= 0 || layer.outputs > most / layer.inputs) return false;
    if (node.op_type() == "MatMulNBits" && (bits == 2 || bits == 4 || bits == 8) && block > 0 &&
        block <= most)
      layer.row = BlockQuantised{*codes, *scales, TensorAt(node, 3), bits, block, layer.inputs};
    return true;
  }

  // Dynamic quantisation puts a DynamicQuantizeLinear before the product, and a Cast and a Mul
  // after.
  bool DescribeDynamic(const NodeProto& node, Layer& layer) {
    const NodeProto* quantiser = ProducerOf(node.input(0));
    const NodeProto* scaler = OnlyReaderOf(OnlyReaderOf(&node, "Cast"), "Mul");
    if (quantiser == nullptr || quantiser->op_type() != "DynamicQuantizeLinear" ||
        scaler == nullptr || scaler->output_size() != 1)
      return false;
    layer.input = quantiser->input(0);
    layer.output = scaler->output(0);
    return TraceMatrix(node.input(1), layer);
  }

  bool Describe(const NodeProto& node, Layer& layer) {
    const std::string& op = node.op_type();
    layer.input = node.input(op == "Gather" ? 1 : 0);
    layer.output = node.output(0);
    layer.has_inputs_first = op != "Conv" && IntegerOf(node, "transB") == 0;
    if (op == "MatMulNBits" || op == "MatMulBnb4") return DescribePacked(node, layer);
    if (op == "MatMulInteger") return DescribeDynamic(node, layer);
    if (op == "Gather") {
      layer.kind = Layer::Kind::kEmbedding;
      return IntegerOf(node, "axis") == 0 && TraceMatrix(node.input(0), layer) &&
             !layer.is_quantised;
    }
    if (op == "Conv") layer.kind = Layer::Kind::kConvolution;
    const auto is_scaled = [](const auto& each) { return each.name() == "alpha" && each.f() != 1; };
    return (op == "MatMul" || op == "Gemm" || op == "Conv") && IntegerOf(node, "transA") == 0 &&
           std::ranges::none_of(node.attribute(), is_scaled) && TraceMatrix(node.input(1), layer);
  }

  // A convolution whose weight has lost its name has usually had a batch norm folded into it.
  void Name(const NodeProto& node, Layer& layer) {
    const std::string module = ModuleOf(node);
    const std::string by_weight = ModuleOfParameter(layer.weight, ".weight");
    if (HasFoldedNorm(node) || (layer.kind == Layer::Kind::kConvolution && by_weight.empty()))
      return;
    layer.names = {module, by_weight};
    if (const NodeProto* sum = OnlyReaderOf(ProducerOf(layer.output), "Add");
        sum != nullptr && module.empty() && by_weight.empty()) {
      for (const std::string& input : sum->input()) {
        if (shapes_.contains(input)) layer.names.push_back(ModuleOfParameter(input, ".bias"));
      }
    }
    std::erase(layer.names, "");
    const size_t end = module.find_last_not_of("0123456789");
    if (end != std::string::npos && module[end] == '_') layer.repeat_of = module.substr(0, end);
  }

  void AddLayerOf(const NodeProto& node) {
    Layer layer;
    if (!Describe(node, layer) || layer.inputs <= 0 || layer.outputs <= 0 || !IsFloat(layer.type) ||
        repeated_.contains(layer.output))
      return;
    Name(node, layer);
    result_.layers.push_back(std::move(layer));
  }

  ModelSource& source_;
  ExportedModel result_;
  std::vector<const NodeProto*> nodes_;                 // Those that may be layers.
  std::map<std::string, std::vector<int64_t>> shapes_;  // Of all initializers, also packed ones.
  std::map<std::string, const NodeProto*> producers_;
  std::map<std::string, std::vector<const NodeProto*>> readers_;
  std::set<std::string> outputs_;
  std::set<std::string> repeated_;
};

}  // namespace

ExportedModel StudyExport(const onnx::ModelProto& model, ModelSource& source) {
  return ExportReader(model, source).Take();
}

std::vector<float> RowOf(const StoredTensor& matrix, bool has_inputs_first, int64_t output) {
  const int64_t width = matrix.elements() / matrix.shape[0];
  std::vector<float> row(has_inputs_first ? matrix.shape[0] : width);
  for (int64_t i = 0; i < std::ssize(row); ++i) {
    row[i] = protocol::NumberAt(matrix.type, matrix.bytes,
                                has_inputs_first ? i * width + output : output * width + i);
  }
  return row;
}

}  // namespace kiln::compiler
