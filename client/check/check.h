#pragma once

// Makes inputs for a model, and compares its outputs with those of the reference evaluator.

#include <filesystem>
#include <map>
#include <string>
#include <vector>

#include "client/build/request.h"
#include "client/check/npy.h"
#include "compiler/onnx/model_file.h"
#include "compiler/reference/tolerance.h"

namespace kiln::client {

using Arrays = std::map<std::string, Array>;  // By input or output name.

// Adds seeded random data for each input of the program that `inputs` lacks. An input with an entry
// in `ranges` is uniform within it. Otherwise floats are normally distributed, and integers are 0
// or 1, which suits token ids and masks alike. An open dimension takes its size from `sizes`, or
// from a given input, or else is `otherwise` wherever the model allows that (see test_sizes.h).
void FillInputs(schema::Program::Reader program, const compiler::InputShapes& sizes,
                int64_t otherwise, uint64_t seed, Arrays& inputs,
                const TestSettings::Ranges& ranges = {});
// Does the same with the ranges and dimensions of a model's test settings. Throws an invalid-input
// error if one that was given for this model alone names no input or open dimension of it.
void FillInputs(schema::Program::Reader program, const TestSettings& test, uint64_t seed,
                Arrays& inputs);

std::vector<runtime::TensorView> ViewsOf(const Arrays& arrays);

// Returns the relative error that is allowed in an output of this type: the fleet file's tolerance
// if it gives one, or else what rounding may cause at the request's precision.
double ToleranceFor(ElementType type, const Request& request);

// The comparison of one output with its expected value.
struct OutputCheck {
  std::string name;
  double error;  // Relative to the largest value of the expected output.
  double tolerance;
  bool passed() const { return error <= tolerance; }
};

// Runs the reference evaluator on the model as it was imported, before any pass, and returns its
// outputs.
Arrays ReferenceOutputs(const Request& request, const compiler::ModelFile& model,
                        const Arrays& inputs);

// Returns what the first run of a model with states gets for them, by the names of their inputs.
Arrays EmptyStates(const Request& request, const compiler::ModelFile& model, const Arrays& inputs);

// Compares each output with the expected one of the same name. The results are in the order of
// `actual`.
std::vector<OutputCheck> CheckOutputs(const Request& request, const Arrays& expected,
                                      const std::vector<runtime::TensorView>& actual);

// Runs the bundle, and compares each launch with the reference evaluator on the operands that the
// kernel really got. Returns a description of the first group that differs, or an empty string if
// none does. `grouped` is the graph that the bundle was planned from.
std::string FirstDifferingGroup(const runtime::Bundle& bundle, const compiler::ModelFile& model,
                                const compiler::Graph& grouped, const Arrays& inputs);

}  // namespace kiln::client
