#pragma once

#include <string_view>

#include "protocol/farm.capnp.h"
#include "protocol/outcome.h"

namespace kiln {

// Does one job. The outcome depends only on the input and on the compiler's identity.
Outcome RunJob(schema::JobKind kind, std::string_view input);

}  // namespace kiln
