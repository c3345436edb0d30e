#include "compiler/variants/derivations.h"

#include <algorithm>
#include <cstring>
#include <map>
#include <unordered_map>

#include "compiler/variants/folded_norms.h"
#include "protocol/checkpoint/elements.h"

namespace kiln::compiler {
namespace {

using protocol::StoredTensor;

// A shorter part of a parameter could match by chance.
constexpr int64_t kShortestPart = 8;
constexpr size_t kMostRuns = 16384;

bool IsUniform(std::string_view bytes, int element_bytes) {
  return bytes.substr(element_bytes) == bytes.substr(0, bytes.size() - element_bytes);
}

// Converters to float16 move the smallest numbers away from zero, by a step or two.
bool IsSameElement(ElementType type, std::string_view a, std::string_view b) {
  return a == b ||
         (type == ElementType::kFloat16 &&
          std::abs(protocol::NumberAt(type, a, 0) - protocol::NumberAt(type, b, 0)) <= 0x1p-23);
}

// Returns how many of the first elements of `bytes` are those of `tensor` from `start` on. Most
// candidates differ at once, so it begins with a short block.
int64_t CommonLength(ElementType type, std::string_view bytes, const StoredTensor& tensor,
                     int64_t start) {
  constexpr int64_t kLongestBlock = 1 << 14;
  const int size = BytesOf(type);
  const int64_t most = std::min(std::ssize(bytes) / size, tensor.elements() - start);
  int64_t done = 0;
  for (int64_t block = 4; done < most; block = std::min(8 * block, kLongestBlock)) {
    const int64_t count = std::min(block, most - done);
    const std::string converted = protocol::Converted(
        tensor.bytes.substr((start + done) * BytesOf(tensor.type), count * BytesOf(tensor.type)),
        tensor.type, type);
    const std::string_view theirs = converted;
    const std::string_view ours = bytes.substr(done * size, count * size);
    for (int64_t i = ours == theirs ? count : 0; i < count; ++i) {
      if (!IsSameElement(type, ours.substr(i * size, size), theirs.substr(i * size, size)))
        return done + i;
    }
    done += count;
  }
  return done;
}

// Finds the runs of the base's parameters that weights of one type consist of.
class RunFinder {
 public:
  RunFinder(const protocol::StoredTensors& base, ElementType type) : type_(type) {
    for (const auto& entry : base) {
      const StoredTensor& tensor = entry.second;
      if (tensor.bytes.empty() || !protocol::IsConvertible(tensor.type, type)) continue;
      uint64_t last = 0;
      for (int64_t start = 0; start < tensor.elements(); start += RowLength(tensor)) {
        const int size = BytesOf(tensor.type);
        const uint64_t key =
            KeyOf(protocol::Converted(tensor.bytes.substr(start * size, size), tensor.type, type));
        if (start == 0 || key != last || tensor.shape.size() > 1)
          starts_[key].emplace_back(&entry, start);
        last = key;
      }
    }
  }

  // Returns nothing unless all the bytes are explained.
  std::vector<Run> Explain(std::string_view bytes) const {
    std::vector<Run> runs;
    for (std::string_view rest = bytes; !rest.empty();) {
      const Run& run = runs.emplace_back(LongestRun(rest, runs.empty()));
      if (run.count == 0 || runs.size() > kMostRuns) return {};
      rest.remove_prefix(run.count * BytesOf(type_));
      if (runs.size() == 1 && !rest.empty() && IsUniform(bytes, BytesOf(type_))) return {};
    }
    return runs;
  }

 private:
  // A run starts at a row of a parameter. Axes of size 1 in front do not count.
  static int64_t RowLength(const StoredTensor& tensor) {
    const auto rows = std::ranges::find_if(tensor.shape, [](int64_t size) { return size > 1; });
    return rows == tensor.shape.end() ? 1 : tensor.elements() / *rows;
  }

  uint64_t KeyOf(std::string_view bytes) const {
    uint64_t key = 0;
    std::memcpy(&key, bytes.data(), BytesOf(type_));
    return key;
  }

  Run LongestRun(std::string_view bytes, bool is_first) const {
    const int size = BytesOf(type_);
    Run run;
    const auto found = starts_.find(KeyOf(bytes));
    if (found == starts_.end()) return run;
    for (const auto& [entry, start] : found->second) {
      const StoredTensor& tensor = entry->second;
      int64_t count = CommonLength(type_, bytes, tensor, start);
      count -= count % RowLength(tensor);
      if (count == 0 || count < run.count) continue;
      const bool is_all_of_weight = is_first && count * size == std::ssize(bytes);
      const bool is_uniform = IsUniform(bytes.substr(0, count * size), size);
      const bool is_part = count < tensor.elements();
      // A vector has no rows that would show where a part ends, but its parts divide it evenly.
      const bool ends_well =
          is_all_of_weight || RowLength(tensor) > 1 || tensor.elements() % count == 0;
      if (is_part ? count < kShortestPart || is_uniform || !ends_well
                  : count == 1 && !is_all_of_weight)
        continue;
      if (count > run.count) run = {count, {}, is_uniform};
      run.sources.push_back({.tensor = entry->first, .start = start});
    }
    return run;
  }

  ElementType type_;
  // The rows of the parameters, by their first elements.
  std::unordered_map<uint64_t,
                     std::vector<std::pair<const protocol::StoredTensors::value_type*, int64_t>>>
      starts_;
};

Derivation DeriveFromRuns(const StoredTensor& weight, const RunFinder& finder, std::string& room) {
  Derivation plain{finder.Explain(weight.bytes)};
  const bool is_matrix = weight.shape.size() == 2 && std::min(weight.shape[0], weight.shape[1]) > 1;
  if (!is_matrix || (!plain.runs.empty() && weight.shape[0] != weight.shape[1])) return plain;
  const std::string_view transposed =
      protocol::Transposed(weight.bytes, weight.type, weight.shape[0], room);
  if (plain.runs.empty()) return {finder.Explain(transposed), true};
  // The values of a symmetric matrix do not tell whether it was transposed.
  for (Run& run : plain.runs) run.is_uniform |= transposed == weight.bytes;
  return plain;
}

}  // namespace

std::vector<std::string> Source::Inputs() const {
  std::vector<std::string> names;
  if (!tensor.empty()) names.push_back(tensor);
  if (kind != Kind::kCopy) names.insert(names.end(), {norm + "weight", norm + "running_var"});
  if (kind == Kind::kFoldedBias) names.insert(names.end(), {norm + "bias", norm + "running_mean"});
  return names;
}

std::string_view Source::Evaluate(const Parameters& parameters, ElementType type, int64_t count,
                                  std::string& room) const {
  if (kind != Kind::kCopy)
    return room = protocol::BytesOfFloats(type, Folded(*this, parameters, count));
  const StoredTensor& from = parameters(tensor);
  const std::string_view bytes =
      from.bytes.substr(start * BytesOf(from.type), count * BytesOf(from.type));
  return from.type == type ? bytes : room = protocol::Converted(bytes, from.type, type);
}

std::vector<Derivation> DeriveWeights(const std::vector<StoredTensor>& weights,
                                      const protocol::StoredTensors& base) {
  std::map<ElementType, RunFinder> finders;
  std::string room;
  std::vector<Derivation> derivations(weights.size());
  for (size_t i = 0; i < weights.size(); ++i) {
    const StoredTensor& weight = weights[i];
    derivations[i] = DeriveFromRuns(
        weight, finders.try_emplace(weight.type, base, weight.type).first->second, room);
    if (weight.file != nullptr) weight.file->Release(weight.bytes);
    for (const Run& run : derivations[i].runs) {
      const StoredTensor& from = base.at(run.sources[0].tensor);
      from.file->Release(from.bytes);
    }
  }
  AddFoldedNorms(weights, base, derivations);
  return derivations;
}

}  // namespace kiln::compiler
