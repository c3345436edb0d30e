#pragma once

// Compiles and runs models inside a test, with the workers' own stages and guard bytes around every
// buffer.

#include <filesystem>
#include <functional>
#include <memory>
#include <random>
#include <string>
#include <vector>

#include "compiler/ir/model.h"
#include "compiler/loop/kernel.h"
#include "compiler/loop/target.h"
#include "compiler/schedule/schedule.h"
#include "runtime/session.h"
#include "tools/client/request.h"

namespace kiln {

// A new, empty folder.
std::filesystem::path FreshFolder();
// Writes a model in ONNX's text syntax. Without a header of its own it is of opset 21.
std::filesystem::path WriteModel(const std::string& text, std::filesystem::path path = {});

Tensor Floats(std::vector<int64_t> shape, const std::vector<double>& values,
              ElementType type = ElementType::kFloat32);
Tensor Integers(std::vector<int64_t> shape, const std::vector<int64_t>& values,
                ElementType type = ElementType::kInt64);
// As in "[2] 1.5, nan", which tests compare.
std::string TextOf(const Tensor& tensor);

// The message of the Error that `action` throws, or "no error".
std::string ErrorOf(const std::function<void()>& action);

// The targets that run here, least capable first. If KILN_AARCH64_RUNNER is a command that runs
// aarch64/run_bundle.cc, that is aarch64 alone. KILN_TEST_TARGET may name another, such as a GPU.
std::span<const Target> TargetsHere();

// Schedules a kernel as one of the candidates of tuning, several decisions away from the rules.
Schedule ScheduleAtRandom(Kernel& kernel, const Target& target, std::mt19937_64& random);

struct Settings {
  std::string target{TargetsHere().back().name};
  CompileOptions options;
  std::function<void(Kernel&)> schedule;  // In place of the rules.
};

class Compiled {
 public:
  explicit Compiled(const std::string& text, const Settings& settings = {});
  Compiled(Model model, const std::vector<Tensor>& weights, const Settings& settings);

  // Tells the GPU emulator where the kernels' IR is. Run does it too.
  void OfferListings() const;

  const std::filesystem::path& path() const { return path_; }
  const Graph& grouped() const { return model_.graph; }
  size_t groups() const { return NodesOf(model_.graph, Op::kGroup).size(); }

  std::vector<Tensor> Run(const std::vector<Tensor>& inputs, int threads = 1) const;
  // The text of each output, after checking that the reference evaluator agrees.
  std::vector<std::string> Results(const std::vector<Tensor>& inputs) const;

 private:
  void Build(const Settings& settings);

  Model model_;
  Graph imported_;
  std::function<Tensor(int64_t)> weight_;
  std::filesystem::path path_;
  std::unique_ptr<Bundle> bundle_;
};

}  // namespace kiln
