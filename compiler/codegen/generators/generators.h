// The generators of the operations that are kernels by themselves (OpClass::kGenerated). Each emits
// the tasks of its node. compiler/ir/attention.h, packed_product.h and winograd.h
// define the operations.
#pragma once

#include "compiler/codegen/generators/coder.h"

namespace kiln::compiler {

void GenerateKeyRanges(Coder& c, const Node& node);
void GenerateAttendParts(Coder& c, const Node& node);
void GenerateAttendTiles(Coder& c, const Node& node);
void GenerateQuantizeRows(Coder& c, const Node& node);
void GeneratePackedProduct(Coder& c, const Node& node);
void GenerateWinogradInput(Coder& c, const Node& node);
void GenerateWinogradOutput(Coder& c, const Node& node);

}  // namespace kiln::compiler
