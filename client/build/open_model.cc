#include "client/build/open_model.h"

#include <algorithm>

namespace kiln::client {
namespace {

// A fleet may take turns between a few bases. Each keeps its files open.
constexpr size_t kBasesKept = 8;

compiler::BaseSettings BaseSettingsOf(const Request& request) {
  const CompileOptions& options = request.options;
  const Variation& variation = request.variation;
  return {request.source,   options.outputs,        options.overridable,
          options.states,   variation.base_weights, variation.unused,
          variation.frozen, variation.slots_for,    variation.slot_rank};
}

bool HaveOneSource(const Request& a, const Request& b) {
  return BaseSettingsOf(a) == BaseSettingsOf(b) && a.part == b.part &&
         a.variation.weights == b.variation.weights && a.variation.adapter == b.variation.adapter;
}

}  // namespace

compiler::ModelFile OpenModel(const Request& request) {
  return ModelOpener().Open(request)->file();
}

std::shared_ptr<OpenedModel> ModelOpener::Open(const Request& request) {
  if (last_ && HaveOneSource(request, *last_request_)) return last_;
  last_ = nullptr;
  last_request_ = &request;
  const auto open = [&] {
    using compiler::ModelFile;
    const CompileOptions& options = request.options;
    if (!request.part.empty()) return ModelFile(request.source, compiler::ModelPart{request.part});
    if (request.variation.is_plain())
      return ModelFile(request.source, options.outputs, options.overridable, options.states);
    return BaseFor(BaseSettingsOf(request))
        .Variant(request.variation.weights, request.variation.adapter);
  };
  return last_ = std::make_shared<OpenedModel>(open());
}

compiler::BaseModel& ModelOpener::BaseFor(const compiler::BaseSettings& settings) {
  const auto found =
      std::ranges::find_if(bases_, [&](const auto& each) { return each.first == settings; });
  if (found != bases_.end()) {
    bases_.splice(bases_.begin(), bases_, found);
  } else {
    bases_.emplace_front(settings, settings);
    if (bases_.size() > kBasesKept) bases_.pop_back();
  }
  return bases_.front().second;
}

}  // namespace kiln::client
