#pragma once

#include "compiler/ir/model.h"

namespace kiln::compiler {

// Makes each state that only gains rows, such as a cache of keys, grow in place. It is then stored
// with its growing axis outermost, so that new rows go at the end of its memory, and neither a
// capacity nor a copy of the old rows is needed. A state that the model passes on unchanged is not
// copied either. It is for CPUs only, and must run before any pass.
void ExtendStatesInPlace(Model& model);

}  // namespace kiln::compiler
