#include "compiler/variants/folded_norms.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>

#include "protocol/checkpoint/elements.h"

namespace kiln::compiler {
namespace {

using protocol::StoredTensor;

// A checkpoint does not hold a norm's epsilon. These are the usual ones, the commonest first.
constexpr std::array<float, 6> kEpsilons = {1e-5, 1e-3, 1e-4, 2e-5, 1e-6, 1e-8};

// Returns the largest difference from the weight's first elements, as a share of the largest value.
double FoldingError(const StoredTensor& weight, const std::vector<float>& values) {
  double difference = 0;
  double largest = std::numeric_limits<float>::min();
  for (size_t i = 0; i < values.size(); ++i) {
    const double own = protocol::NumberAt(weight.type, weight.bytes, static_cast<int64_t>(i));
    if (!std::isfinite(own - values[i])) return HUGE_VAL;
    difference = std::max(difference, std::abs(own - values[i]));
    largest = std::max(largest, std::abs(own));
  }
  return difference / largest;
}

double FoldingTolerance(ElementType type) { return IsHalf(type) ? 8e-3 : 2e-6; }

class FoldFinder {
 public:
  FoldFinder(const std::vector<StoredTensor>& weights, const protocol::StoredTensors& base)
      : weights_(weights), base_(base) {
    constexpr std::string_view kEnding = "running_var";
    for (const auto& [name, variance] : base) {
      if (!name.ends_with(kEnding)) continue;
      const Source all{Source::Kind::kFoldedBias, "", 0,
                       name.substr(0, name.size() - kEnding.size())};
      if (std::ranges::all_of(
              all.Inputs(), [&](const auto& each) { return IsVector(each, variance.elements()); }))
        norms_.emplace(variance.elements(), all.norm);
    }
  }

  void AddFoldsOf(size_t index, std::vector<Derivation>& derivations) const {
    const StoredTensor& weight = weights_[index];
    const auto [first, last] = norms_.equal_range(weight.shape[0]);
    for (const auto& [name, tensor] : base_) {
      if (tensor.shape != weight.shape || !IsFloat(tensor.type)) continue;
      for (const auto& [channels, norm] : std::ranges::subrange(first, last)) {
        const std::optional<Source> source =
            BestFit(weight, {Source::Kind::kFoldedWeight, name, 0, norm});
        if (source && AddBias(*source, channels, derivations)) Add(*source, index, derivations);
      }
    }
  }

 private:
  bool IsVector(const std::string& name, int64_t size) const {
    const auto found = base_.find(name);
    return found != base_.end() && IsFloat(found->second.type) &&
           found->second.shape == std::vector{size};
  }

  std::vector<float> Values(const Source& source, int64_t count) const {
    return Folded(source, [&](const std::string& name) -> auto& { return base_.at(name); }, count);
  }

  // A later epsilon must fit clearly better. A few elements rule most candidates out.
  std::optional<Source> BestFit(const StoredTensor& weight, Source source) const {
    constexpr int64_t kProbed = 16;
    const double tolerance = FoldingTolerance(weight.type);
    std::optional<Source> best;
    double least = 2 * tolerance;
    for (const float epsilon : kEpsilons) {
      source.epsilon = epsilon;
      if (FoldingError(weight, Values(source, std::min(kProbed, weight.elements()))) >
          2 * tolerance)
        continue;
      if (const double error = FoldingError(weight, Values(source, weight.elements()));
          error < least / 2) {
        best = source;
        least = error;
      }
    }
    return best;
  }

  // Returns whether the bias that belongs to a folded weight is accounted for.
  bool AddBias(Source source, int64_t channels, std::vector<Derivation>& derivations) const {
    source.kind = Source::Kind::kFoldedBias;
    source.tensor = source.tensor.substr(0, source.tensor.rfind('.') + 1) + "bias";
    if (!IsVector(source.tensor, channels)) source.tensor.clear();
    const std::vector<float> bias = Values(source, channels);
    bool is_found = std::ranges::count(bias, 0) == channels;
    for (size_t i = 0; i < weights_.size(); ++i) {
      const StoredTensor& weight = weights_[i];
      if (weight.elements() != channels || !IsFloat(weight.type) ||
          FoldingError(weight, bias) > 2 * FoldingTolerance(weight.type))
        continue;
      Add(source, i, derivations);
      derivations[i].runs[0].is_uniform = std::ranges::min(bias) == std::ranges::max(bias);
      is_found = true;
    }
    return is_found;
  }

  void Add(const Source& source, size_t index, std::vector<Derivation>& derivations) const {
    if (derivations[index].runs.size() != 1) derivations[index] = {{{weights_[index].elements()}}};
    derivations[index].runs[0].sources.push_back(source);
  }

  const std::vector<StoredTensor>& weights_;
  const protocol::StoredTensors& base_;
  std::multimap<int64_t, std::string> norms_;  // By their channels.
};

}  // namespace

std::vector<float> Folded(const Source& source, const Parameters& parameters, int64_t count) {
  const auto at = [&](const char* part, int64_t channel) -> double {
    const StoredTensor& tensor = parameters(source.norm + part);
    return protocol::NumberAt(tensor.type, tensor.bytes, channel);
  };
  std::vector<float> values(count);
  int64_t row = 1;
  if (!source.tensor.empty()) {
    const StoredTensor& tensor = parameters(source.tensor);
    values = protocol::FloatsOf(tensor.type, tensor.bytes.substr(0, count * BytesOf(tensor.type)));
    row = tensor.elements() / tensor.shape[0];
  }
  for (int64_t channel = 0; channel * row < count; ++channel) {
    const double scale =
        at("weight", channel) / std::sqrt(at("running_var", channel) + source.epsilon);
    const double shift = source.kind == Source::Kind::kFoldedBias
                             ? at("bias", channel) - at("running_mean", channel) * scale
                             : 0;
    for (int64_t i = channel * row; i < std::min(count, (channel + 1) * row); ++i)
      values[i] = static_cast<float>(values[i] * scale + shift);
  }
  return values;
}

void AddFoldedNorms(const std::vector<StoredTensor>& weights, const protocol::StoredTensors& base,
                    std::vector<Derivation>& derivations) {
  const FoldFinder finder(weights, base);
  for (size_t i = 0; i < weights.size(); ++i) {
    const StoredTensor& weight = weights[i];
    if (derivations[i].runs.empty() && weight.shape.size() >= 2 && IsFloat(weight.type) &&
        !weight.bytes.empty())
      finder.AddFoldsOf(i, derivations);
  }
}

}  // namespace kiln::compiler
