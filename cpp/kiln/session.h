#pragma once

#include <filesystem>
#include <map>
#include <memory>
#include <string>

#include "kiln/state.h"
#include "kiln/tensor.h"

namespace kiln::inline v1 {

// What a model says about itself. A text that it lacks is empty.
struct Metadata {
  std::string producer_name;
  std::string graph_name;
  std::string domain;
  std::string description;
  std::string graph_description;
  int64_t version = 0;
  std::map<std::string, std::string> properties;
};

// A LoRA adapter, as Session::LoadAdapter returns it. Copies share it.
using Adapter = std::shared_ptr<const KilnAdapter>;

// Loads and runs a bundle. A bundle is machine code, so open only those that you trust. A session
// does one run at a time. Failures throw Error.
class Session {
 public:
  // 0 threads means one for each CPU that the process may use.
  explicit Session(const std::filesystem::path& path, int threads = 0) {
    KilnBundle* bundle = nullptr;
    detail::Check(kiln_bundle_open(path.c_str(), 0, &bundle));
    bundle_.reset(bundle);
    kiln_bundle_outputs(bundle, &output_count_);
    const KilnMetadata& about = *kiln_bundle_metadata(bundle);
    metadata_ = {about.producer_name,
                 about.graph_name,
                 about.domain,
                 about.description,
                 about.graph_description,
                 about.version,
                 {}};
    for (const KilnProperty& property : std::span(about.properties, about.property_count))
      metadata_.properties[property.key] = property.value;
    KilnSession* session = nullptr;
    detail::Check(kiln_session_create(bundle, threads, &session));
    session_.reset(session);
  }

  const Metadata& metadata() const { return metadata_; }

  // Restarts the numbers that the model's random operators draw. A new session has the seed 0.
  void SetSeed(uint64_t seed) { kiln_session_set_seed(session_.get(), seed); }

  // Reads an adapter as PEFT saves it, for a bundle that was compiled with --adapter-slots.
  Adapter LoadAdapter(const std::filesystem::path& folder) const {
    KilnAdapter* adapter = nullptr;
    detail::Check(kiln_adapter_open(bundle_.get(), folder.c_str(), &adapter));
    return {adapter, kiln_adapter_close};
  }
  // Chooses the adapter for the next runs. With null, the model runs without one.
  void SetAdapter(const Adapter& adapter) {
    detail::Check(kiln_session_set_adapter(session_.get(), adapter.get()));
  }

  // Runs the model. The outputs are views of the session's memory, and are valid until the next
  // run, which may take them as inputs.
  std::map<std::string, Tensor> Run(const std::map<std::string, Tensor>& inputs) {
    return RunWith(inputs, nullptr);
  }

  // Returns an empty state, for a bundle that was compiled with --state.
  State NewState() const {
    KilnState* state = nullptr;
    detail::Check(kiln_state_create(bundle_.get(), &state));
    return State(state);
  }
  // Runs such a bundle, and updates the state if the run succeeds.
  std::map<std::string, Tensor> Run(const std::map<std::string, Tensor>& inputs, State& state) {
    return RunWith(inputs, state.get());
  }

 private:
  std::map<std::string, Tensor> RunWith(const std::map<std::string, Tensor>& inputs,
                                        KilnState* state) {
    std::vector<KilnTensor> given;
    for (const auto& [name, x] : inputs) given.push_back(detail::ForC(name, x));
    const KilnTensor* results = nullptr;
    detail::Check(
        kiln_session_run_with_state(session_.get(), state, given.data(), given.size(), &results));
    std::map<std::string, Tensor> outputs;
    for (const KilnTensor& result : std::span(results, output_count_))
      outputs.emplace(result.name, result);
    return outputs;
  }

  std::unique_ptr<KilnBundle, decltype(&kiln_bundle_close)> bundle_{nullptr, kiln_bundle_close};
  std::unique_ptr<KilnSession, decltype(&kiln_session_destroy)> session_{nullptr,
                                                                         kiln_session_destroy};
  size_t output_count_ = 0;
  Metadata metadata_;
};

}  // namespace kiln::inline v1
