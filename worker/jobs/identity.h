#pragma once

namespace kiln::worker {

// Returns the compiler's identity, which Kiln's build generates. Two builds of Kiln with the same
// identity give the same result for the same job.
const char* CompilerIdentity();

}  // namespace kiln::worker
