#pragma once

// A function such as exp is one long chain of dependent instructions, and a CPU looks too few
// instructions ahead to overlap several such chains by itself. So the code for a few independent
// vectors is shuffled together, one instruction of each at a time.

#include <llvm/IR/IRBuilder.h>

#include <functional>
#include <vector>

namespace kiln::compiler {

class Interleaver {
 public:
  // At most `most` pieces are interleaved with one another.
  Interleaver(llvm::IRBuilder<>& builder, size_t most) : b_(builder), most_(most) {}

  // Calls `emit`, and notes its code as a piece. No piece may read or write memory that another
  // writes. Pieces are interleaved only if they follow one another directly, without a branch.
  void Add(const std::function<void()>& emit);
  // Interleaves the pieces that are still waiting.
  void Flush();

 private:
  llvm::IRBuilder<>& b_;
  size_t most_;
  std::vector<std::vector<llvm::Instruction*>> pieces_;
};

}  // namespace kiln::compiler
