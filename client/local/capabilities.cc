#include "client/local/capabilities.h"

#include <optional>

#include "compiler/loop/target.h"
#include "compiler/operators/op_table.h"
#include "runtime/cuda/cuda_device.h"
#include "worker/jobs/identity.h"

namespace kiln::client {
namespace {

using compiler::Target;
using compiler::TargetNamed;

// Returns the compute capability of the first GPU, or 0 if there is no GPU.
int CapabilityHere() try { return runtime::CapabilityOfGpu(0); } catch (const Error&) {
  return 0;
}

}  // namespace

std::string OwnCompiler() { return worker::CompilerIdentity(); }

std::vector<SupportedOperator> SupportedOperators() {
  std::vector<SupportedOperator> ops;
  for (const compiler::OpRow& row : compiler::AllOps()) {
    std::vector<std::string>& baked = ops.emplace_back(std::string(row.name)).baked_inputs;
    for (size_t i = 0; i < row.roles.size(); ++i) {
      if (row.RoleOf(i) == compiler::Role::kKnown) baked.push_back(Cat(i));
      if (row.RoleOf(i) == compiler::Role::kKnownIfScalar)
        baked.push_back(Cat(i, " (if it has one element)"));
    }
  }
  return ops;
}

std::vector<std::string> TargetNames() {
  std::vector<std::string> names;
  for (const Target& target : compiler::AllTargets()) names.emplace_back(target.name);
  return names;
}

std::string ResolveTarget(const std::string& name) { return std::string(TargetNamed(name).name); }

bool RunsHere(const std::string& target) {
  const Target& named = TargetNamed(target);
  // The host is an x86-64, and those targets come first, in order.
  return named.is_gpu() ? runtime::CapabilityOfGpu(0) >= named.capability
                        : &named <= &TargetNamed("host");
}

std::vector<std::string> MeasuredHere(std::vector<std::string> targets) {
  std::optional<int> capability;
  std::erase_if(targets, [&](const std::string& name) {
    const Target& target = TargetNamed(name);
    if (!target.is_gpu())
      return !RunsHere(name) || target.vector_bytes != TargetNamed("host").vector_bytes;
    if (!capability) capability = CapabilityHere();
    return target.capability != capability;
  });
  return targets;
}

}  // namespace kiln::client
