#pragma once

namespace kiln {

// Made by the build. Kilns with the same identity give the same result for the same job.
const char* CompilerIdentity();

}  // namespace kiln
