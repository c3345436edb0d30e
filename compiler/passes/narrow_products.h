// Contractions with a weight whose operands become narrower than their sums, which is the form that
// dot-product instructions take.
#pragma once

#include "compiler/passes/pass_manager.h"

namespace kiln {

// Rounds both operands of such float contractions to bfloat16. The sums stay float32.
bool RoundProductsToBFloat16(Graph& graph, PassListener& listener);

// Where both operands come from bytes by a zero point and a scale, multiplies the bytes, and
// applies the rest to the sums.
bool MultiplyQuantizedBytes(Graph& graph, PassListener& listener);

}  // namespace kiln
