#pragma once

#include <string>
#include <vector>

#include "compiler/passes/pass_manager.h"
#include "protocol/schema/jobs.capnp.h"

namespace kiln::compiler {

// Imports a model, runs the passes and forms the fusion groups. Returns a serialised Plan with a
// CompileJob for each distinct group.
std::string PlanModel(schema::PlanJob::Reader job);

// Returns the passes that take an imported graph to fusion groups in canonical form.
std::vector<Pass> PassesFor(schema::PlanJob::Reader job);

// Returns the job's options, written as flags of `kiln compile`. Options that only print or dump
// are left out, because they must not change a bundle.
std::string OptionsText(schema::PlanJob::Reader job);

}  // namespace kiln::compiler
