#pragma once

#include "compiler/ir/model.h"
#include "compiler/loop/target.h"
#include "protocol/jobs.capnp.h"

namespace kiln {

// The canonical CompileJob for the text of a group.
std::string CompileJobFor(const std::string& group, schema::KernelOptions::Reader options);

void WriteTarget(const Target& target, schema::Target::Builder out);

// Writes the program that runs a model whose computations are all in canonical groups, with one
// compile job for each distinct group, and the weights that the kernels take.
void WritePlan(const Model& model, schema::KernelOptions::Reader options,
               schema::Plan::Builder plan);

}  // namespace kiln
