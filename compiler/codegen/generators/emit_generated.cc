#include "compiler/codegen/generators/emit_generated.h"

#include <map>

#include "compiler/codegen/emit_kernel.h"
#include "compiler/codegen/generators/generators.h"
#include "compiler/ir/graph_text.h"

namespace kiln::compiler {

Expr EmitGenerated(const Kernel& kernel, const Target& target, llvm::Module& module) {
  static const std::map<Op, void (*)(Coder&, const Node&)> generators = {
      {Op::kKeyRanges, GenerateKeyRanges},          {Op::kAttendParts, GenerateAttendParts},
      {Op::kAttendTiles, GenerateAttendTiles},      {Op::kQuantizeRows, GenerateQuantizeRows},
      {Op::kPackedProduct, GeneratePackedProduct},  {Op::kWinogradInput, GenerateWinogradInput},
      {Op::kWinogradOutput, GenerateWinogradOutput}};
  const Call& call = kernel.call.value();
  const Graph group = ParseGraph(call.group);
  const Node& node = *group.outputs.at(0).node;
  Require(generators.contains(node.op), "there is no generator of ", node.op);

  llvm::Function* function = DeclareKernel(target, module);
  llvm::IRBuilder<> b(&function->getEntryBlock());
  MathEmitter math(b, target, function->getArg(kContext));
  Coder c(b, math, SymbolScope(b, kernel), call);
  generators.at(node.op)(c, node);
  b.CreateRet(b.getInt32(0));
  return c.scratch_bytes();
}

}  // namespace kiln::compiler
