#pragma once

// What a graph shows of the layers and the parameters of the model that it was exported from.

#include <cstdint>
#include <functional>
#include <map>
#include <string>
#include <vector>

#include "compiler/onnx/model_source.h"
#include "protocol/checkpoint/checkpoint.h"

namespace kiln::compiler {

struct Initializer {
  protocol::StoredTensor tensor;
  int64_t uses = 0;  // The nodes that read it, directly or through a transpose or a cast.
  bool is_nested = false;
  // Whether PyTorch's exporter has computed it, and it is not the weight or the bias of a layer.
  bool is_folded = false;
  // Why the parameter of the same name may not be just what it holds, or empty.
  std::string doubt;
};

// Nodes that apply a matrix of `outputs` by `inputs` weights to a value.
struct Layer {
  enum class Kind : uint8_t { kProduct, kEmbedding, kConvolution };

  Kind kind = Kind::kProduct;
  std::string input;  // This and the next are values of the graph.
  std::string output;
  ElementType type = ElementType::kFloat32;  // That of the output.
  int64_t inputs = 0;
  int64_t outputs = 0;
  std::string weight;  // An initializer.
  bool has_inputs_first = false;
  bool is_quantised = false;
  // What its module may have been called. A module that ran more than once is several layers, and
  // `repeat_of` then has the name of the first, as far as it can be told.
  std::vector<std::string> names;
  std::string repeat_of;
  // Returns one output's weights, or for a quantised layer a linear function of them. It is unset
  // if their format is not known here.
  std::function<std::vector<float>(int64_t output)> row;
};

// It refers to the bytes of the model's source.
struct ExportedModel {
  std::map<std::string, Initializer> initializers;  // Without names that several graphs have.
  std::vector<Layer> layers;
};

ExportedModel StudyExport(const onnx::ModelProto& model, ModelSource& source);

// Returns whether an initializer's name is a parameter's, and not one that an exporter made up.
inline bool IsParameterName(const std::string& name) {
  return name.find('.') != std::string::npos && name.find_first_of("/:") == std::string::npos;
}

// Returns one output's weights from a matrix.
std::vector<float> RowOf(const protocol::StoredTensor& matrix, bool has_inputs_first,
                         int64_t output);

}  // namespace kiln::compiler
