#pragma once

#include <string_view>

#include "compiler/passes/pass_manager.h"
#include "protocol/farm.capnp.h"
#include "protocol/jobs.capnp.h"
#include "protocol/outcome.h"

namespace kiln {

// The passes from an imported graph to canonical groups.
std::vector<Pass> PassesFor(schema::PlanJob::Reader job);

// As flags of `kiln compile`, without those that only print or dump, which must not change a
// bundle.
std::string OptionsText(schema::PlanJob::Reader job);

// Does one job. The outcome depends only on the input and on the compiler's identity.
Outcome RunJob(schema::JobKind kind, std::string_view input);

}  // namespace kiln
