#pragma once

// What this Kiln can compile, and what this machine can run.

#include <string>
#include <vector>

namespace kiln::client {

// Returns the identity of this Kiln's compiler.
std::string OwnCompiler();

struct SupportedOperator {
  std::string name;
  // The numbers of the inputs whose values become part of the code, each with its condition if any.
  std::vector<std::string> baked_inputs;
};
// Returns the ONNX operators that the importer supports, sorted by name.
std::vector<SupportedOperator> SupportedOperators();

// Returns the names of all the targets, without `host`.
std::vector<std::string> TargetNames();
// Returns the target that a name stands for, which resolves `host`. This and the functions below
// throw an invalid-input error for an unknown name.
std::string ResolveTarget(const std::string& name);
// Returns whether this machine can run the target's bundles. For a GPU target, it throws if there
// is no GPU to ask.
bool RunsHere(const std::string& target);
// Returns those of the targets that match this machine's CPU or GPU, so that times measured here
// hold for them.
std::vector<std::string> MeasuredHere(std::vector<std::string> targets);

}  // namespace kiln::client
