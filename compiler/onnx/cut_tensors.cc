#include "compiler/onnx/cut_tensors.h"

#include <google/protobuf/io/coded_stream.h>
#include <google/protobuf/wire_format_lite.h>
#include <onnx/onnx_pb.h>

#include <array>
#include <climits>
#include <optional>

#include "base/error.h"

namespace kiln::compiler {
namespace {

using google::protobuf::internal::WireFormatLite;
using google::protobuf::io::CodedInputStream;
using google::protobuf::io::CodedOutputStream;

constexpr int kMaxDepth = 90;

enum class Message : uint8_t { kModel, kGraph, kNode, kAttribute, kTensor };

// Returns the kind of message that a field holds, or nothing if the field does not lead to a
// tensor.
std::optional<Message> Holds(Message parent, int field) {
  switch (parent) {
    case Message::kModel:
      if (field == onnx::ModelProto::kGraphFieldNumber) return Message::kGraph;
      break;
    case Message::kGraph:
      if (field == onnx::GraphProto::kNodeFieldNumber) return Message::kNode;
      if (field == onnx::GraphProto::kInitializerFieldNumber) return Message::kTensor;
      break;
    case Message::kNode:
      if (field == onnx::NodeProto::kAttributeFieldNumber) return Message::kAttribute;
      break;
    case Message::kAttribute:
      if (field == onnx::AttributeProto::kTFieldNumber) return Message::kTensor;
      if (field == onnx::AttributeProto::kGFieldNumber) return Message::kGraph;
      break;
    case Message::kTensor:
      break;
  }
  return std::nullopt;
}

// Packed floats and doubles are laid out just as raw data is.
bool IsPlainData(int field) {
  return field == onnx::TensorProto::kRawDataFieldNumber ||
         field == onnx::TensorProto::kFloatDataFieldNumber ||
         field == onnx::TensorProto::kDoubleDataFieldNumber;
}

void AppendVarint(uint32_t value, std::string& out) {
  std::array<uint8_t, 5> bytes{};
  out.append(bytes.data(), CodedOutputStream::WriteVarint32ToArray(value, bytes.data()));
}

std::string PlaceOf(std::string_view data, std::string_view model) {
  onnx::TensorProto place;
  const auto add = [&](std::string_view key, size_t value) {
    onnx::StringStringEntryProto* entry = place.add_external_data();
    entry->set_key(key);
    entry->set_value(std::to_string(value));
  };
  add(kOwnOffsetKey, data.data() - model.data());
  add(kOwnLengthKey, data.size());
  return place.SerializeAsString();
}

std::string Cut(std::string_view bytes, Message message, std::string_view model, int depth) {
  Require(depth < kMaxDepth, "graphs are nested too deeply");
  CodedInputStream in(reinterpret_cast<const uint8_t*>(bytes.data()),
                      static_cast<int>(bytes.size()));
  std::string out;
  while (in.CurrentPosition() < bytes.size()) {
    const int start = in.CurrentPosition();
    const uint32_t tag = in.ReadTag();
    const int field = WireFormatLite::GetTagFieldNumber(tag);
    const bool delimited =
        WireFormatLite::GetTagWireType(tag) == WireFormatLite::WIRETYPE_LENGTH_DELIMITED;
    int length = 0;
    const bool whole = delimited ? in.ReadVarintSizeAsInt(&length) && in.Skip(length)
                                 : WireFormatLite::SkipField(&in, tag);
    if (field == 0 || !whole) {
      throw InvalidInput("the file is truncated, or is not an ONNX model: the field at byte ",
                         bytes.data() - model.data() + start, " of ", model.size(),
                         " is incomplete");
    }
    const std::string_view payload = bytes.substr(in.CurrentPosition() - length, length);
    if (const std::optional<Message> inner = delimited ? Holds(message, field) : std::nullopt) {
      const std::string smaller = Cut(payload, *inner, model, depth + 1);
      AppendVarint(tag, out);
      AppendVarint(smaller.size(), out);
      out += smaller;
    } else if (delimited && message == Message::kTensor && IsPlainData(field)) {
      if (length > 0) out += PlaceOf(payload, model);
    } else {
      out += bytes.substr(start, in.CurrentPosition() - start);
    }
  }
  return out;
}

}  // namespace

std::string CutTensors(std::string_view model) {
  Require(model.size() <= INT_MAX,
          "an ONNX file holds at most 2 GB; save the weights as external data");
  return Cut(model, Message::kModel, model, 0);
}

}  // namespace kiln::compiler
