#include "runtime/adapter.h"

#include <algorithm>
#include <map>
#include <set>

#include "base/message.h"
#include "protocol/bundle/describe.h"
#include "protocol/checkpoint/elements.h"
#include "protocol/checkpoint/lora.h"

namespace kiln::runtime {
namespace {

using AdapterSlot = schema::AdapterSlots::Slot;

// Returns one of a layer's matrices as the input `port` takes it. A lower rank is padded with
// zeros.
std::string MatrixFor(AdapterSlot::Reader slot, schema::Port::Reader port,
                      const protocol::LoraLayer& layer) {
  const bool is_down = slot.getKind() == AdapterSlot::Kind::DOWN;
  const std::vector<int64_t> shape = ToVector(port.getDefaultShape());
  const int64_t most = shape.at(is_down ? 1 : 0);
  const int64_t size = is_down ? layer.inputs() : layer.outputs();
  if (layer.magnitude) throw Unsupported("DoRA can be merged, but cannot be kept apart");
  Require(layer.rank() <= most, "it has the rank ", layer.rank(), ", and its slot has ", most,
          "; compile with a higher --adapter-rank");
  Require(size == slot.getSize(), "it has ", size, is_down ? " inputs" : " outputs",
          ", and the model's has ", slot.getSize());
  const protocol::StoredTensor& tensor = is_down ? layer.down : layer.up;
  const std::vector<float> given = protocol::FloatsOf(tensor.type, tensor.bytes);
  std::vector<float> matrix(shape.at(0) * shape.at(1));
  for (int64_t r = 0; r < layer.rank(); ++r) {
    for (int64_t i = 0; i < size; ++i) {
      matrix.at(is_down ? i * most + r : r * shape[1] + slot.getColumn() + i) =
          is_down ? given[r * size + i] : given[i * layer.rank() + r] * layer.scale;
    }
  }
  return protocol::BytesOfFloats(protocol::TypeOf(port), matrix);
}

std::string TensorFor(AdapterSlot::Reader slot, schema::Port::Reader port,
                      const protocol::StoredTensor& tensor) {
  std::vector<int64_t> shape = ToVector(port.getDefaultShape());
  if (slot.getTransposed()) std::ranges::reverse(shape);
  const ElementType type = protocol::TypeOf(port);
  Require(tensor.shape == shape && protocol::IsConvertible(tensor.type, type), "it is ",
          tensor.type, "[", Join(tensor.shape), "], and the model's is ", type, "[", Join(shape),
          "]");
  std::string bytes = protocol::Converted(tensor.bytes, tensor.type, type);
  std::string room;
  return slot.getTransposed() ? std::string(protocol::Transposed(bytes, type, shape.at(0), room))
                              : bytes;
}

void RequireSlotsFor(const protocol::LoraAdapter& lora, schema::AdapterSlots::Reader table) {
  std::set<std::string> names;
  for (const auto slot : table.getSlots()) names.insert(AsString(slot.getName()));
  std::vector<std::string> unused;
  for (const auto pattern : table.getUnused()) unused.push_back(AsString(pattern));
  const auto require = [&](const std::string& name) {
    Require(names.contains(name) || protocol::MatchesTensor(unused, name),
            "the bundle has no slot for '", name, "'; compile it with this adapter too");
  };
  for (const auto& [name, layer] : lora.layers()) require(name);
  for (const auto& [name, tensor] : lora.tensors()) require(name);
}

}  // namespace

Adapter::Adapter(const Bundle& bundle, const std::filesystem::path& folder) : bundle_(bundle) {
  const Parsed<schema::Metadata> metadata(bundle.metadata().empty()
                                              ? Draft<schema::Metadata>().Bytes()
                                              : std::string(bundle.metadata()));
  Require(metadata->hasAdapterSlots(), "the bundle was not compiled with --adapter-slots");
  const protocol::LoraAdapter lora(folder);
  const auto ports = bundle.description().getProgram().getInputs();
  std::map<std::string, uint32_t> inputs;
  for (uint32_t i = 0; i < ports.size(); ++i) inputs[AsString(ports[i].getName())] = i;
  offsets_.resize(ports.size());
  std::string place = folder.string();
  try {
    RequireSlotsFor(lora, metadata->getAdapterSlots());
    for (const auto slot : metadata->getAdapterSlots().getSlots()) {
      const std::string name = AsString(slot.getName());
      const bool is_tensor = slot.getKind() == AdapterSlot::Kind::TENSOR;
      if (!(is_tensor ? lora.tensors().contains(name) : lora.layers().contains(name))) continue;
      place = Cat(folder.string(), ": '", name, "'");
      const uint32_t input = inputs.at(AsString(slot.getInput()));
      const std::string value = is_tensor ? TensorFor(slot, ports[input], lora.tensors().at(name))
                                          : MatrixFor(slot, ports[input], lora.layers().at(name));
      const uint64_t offset = offsets_[input].emplace(protocol::AlignUp(bytes_.size()));
      const uint64_t end = offset + value.size();
      bytes_ = {memory_.Resize(static_cast<int64_t>(end)), end};
      value.copy(memory_.data() + offset, value.size());
    }
    place = folder.string();
    for (const MappedFile* file : lora.Files()) file->RequireUnchanged();
  } catch (const Error& error) {
    throw error.In(place);
  }
}

}  // namespace kiln::runtime
