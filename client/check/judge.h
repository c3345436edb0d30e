#pragma once

// Compares one bundle's results and time with ONNX Runtime's, for `--against onnxruntime`.

#include <filesystem>
#include <functional>
#include <optional>
#include <span>
#include <vector>

#include "client/check/onnxruntime_session.h"
#include "client/check/test_cases.h"

namespace kiln::client {

// It records what it finds in `result`. Trouble with ONNX Runtime is recorded there too, and is
// never a failure of the model. All the arguments must outlive it.
class Judge {
 public:
  using Outputs = std::vector<runtime::TensorView>;
  // Returns the reference evaluator's outputs for some inputs.
  using Reference = std::function<Arrays(const Arrays&)>;

  // `model` must be the one that `bundle` was compiled from.
  Judge(const PeerOptions& options, const Request& request, const compiler::ModelFile& model,
        const runtime::Bundle& bundle, int threads, PeerResult& result)
      : options_(options),
        request_(request),
        model_(model),
        bundle_(bundle),
        threads_(threads),
        result_(result) {}

  // Compares `actual`, the bundle's outputs for each case, with ONNX Runtime's. Where they differ,
  // it asks `reference` which is right. Returns the comparisons of the last case that it looked at,
  // or nothing if it could not compare.
  std::optional<std::vector<OutputCheck>> Check(std::span<const TestCase> cases,
                                                std::span<const Outputs> actual,
                                                const Reference& reference);

  // Times the bundle, whose file is `path`, in turn with ONNX Runtime. If that works, it records
  // the bundle's time in `bench` and returns true.
  bool Time(const std::filesystem::path& path, const TestCase& test, BenchResult& bench);

 private:
  // The outcome of the cases up to the first that differs.
  struct Attempt {
    CheckResult verdict;
    size_t last = 0;
    Arrays expected;                   // ONNX Runtime's outputs for the last case.
    std::vector<OutputCheck> outputs;  // The comparisons with those.
  };

  Attempt CompareWith(OnnxRuntimeSession& session, std::span<const TestCase> cases,
                      std::span<const Outputs> actual);
  std::vector<OutputCheck> Compare(const Arrays& expected, const Outputs& actual);
  void Arbitrate(const Arrays& inputs, const Outputs& own, const Arrays& theirs,
                 const Reference& reference);
  // Returns ONNX Runtime's usual session. Once that has failed, this throws the same error again.
  OnnxRuntimeSession& session();
  Arrays WithStates(const Arrays& inputs) const;

  const PeerOptions& options_;
  const Request& request_;
  const compiler::ModelFile& model_;
  const runtime::Bundle& bundle_;
  int threads_;
  PeerResult& result_;
  std::optional<OnnxRuntimeSession> session_;
  std::optional<Error> failure_;
  std::optional<double> least_tolerance_;
};

}  // namespace kiln::client
