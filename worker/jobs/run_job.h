#pragma once

#include <string_view>

#include "protocol/schema/farm.capnp.h"
#include "protocol/schema/outcome.h"

namespace kiln::worker {

// Does a job that needs nothing but its input: a plan, a compile, a candidate or a link. The
// outcome depends only on the input and on the compiler's identity. Errors are returned, not
// thrown.
protocol::Outcome RunJob(schema::JobKind kind, std::string_view input);

}  // namespace kiln::worker
