#pragma once

#include <filesystem>
#include <map>
#include <string>
#include <vector>

#include "compiler/onnx/model_file.h"
#include "compiler/reference/tolerance.h"
#include "tools/client/npy.h"
#include "tools/client/request.h"

namespace kiln {

using Arrays = std::map<std::string, Array>;

// Adds seeded data for each input of the program that `inputs` lacks: uniform within its range, or
// else normal floats, and integers that are 0 or 1, which suit token ids and masks alike. An open
// dimension takes its size from `sizes`, or from a given input, or else is `otherwise`.
void FillInputs(schema::Program::Reader program, const InputShapes& sizes, int64_t otherwise,
                uint64_t seed, Arrays& inputs, const TestSettings::Ranges& ranges = {});
// The same for a check. Throws if the settings are meant for this model and it lacks a name.
void FillInputs(schema::Program::Reader program, const TestSettings& test, uint64_t seed,
                Arrays& inputs);

std::vector<TensorView> ViewsOf(const Arrays& arrays);

// What rounding may explain in an output of this request, unless its fleet file says otherwise.
double ToleranceFor(ElementType type, const Request& request);

struct OutputCheck {
  std::string name;
  double error;
  double tolerance;
  bool passed() const { return error <= tolerance; }
};

// The outputs of the reference evaluator on the model as it was imported.
Arrays ReferenceOutputs(const Request& request, const ModelFile& model, const Arrays& inputs);

// In the order of `actual`.
std::vector<OutputCheck> CheckOutputs(const Request& request, const Arrays& expected,
                                      const std::vector<TensorView>& actual);

// Judges each kernel on the operands that it really got, and describes the first that differs, or
// returns nothing. `grouped` is the graph that the bundle was planned from.
std::string FirstDifferingGroup(const Bundle& bundle, const ModelFile& model, const Graph& grouped,
                                const Arrays& inputs);

}  // namespace kiln
