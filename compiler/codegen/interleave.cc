#include "compiler/codegen/interleave.h"

#include <algorithm>
#include <unordered_set>

namespace kiln::compiler {

void Interleaver::Add(const std::function<void()>& emit) {
  llvm::BasicBlock* block = b_.GetInsertBlock();
  if (!pieces_.empty() && (block->empty() || &block->back() != pieces_.back().back())) Flush();
  llvm::Instruction* before = block->empty() ? nullptr : &block->back();
  emit();
  const auto first = before == nullptr ? block->begin() : std::next(before->getIterator());
  if (b_.GetInsertBlock() != block || first == block->end()) return Flush();
  std::vector<llvm::Instruction*>& piece = pieces_.emplace_back();
  for (llvm::Instruction& instruction : llvm::make_range(first, block->end()))
    piece.push_back(&instruction);
  if (pieces_.size() == most_) Flush();
}

// A piece may use an index that an earlier one has computed, and then waits for it.
void Interleaver::Flush() {
  const auto pieces = std::exchange(pieces_, {});
  if (pieces.size() < 2) return;
  llvm::BasicBlock& block = *pieces[0][0]->getParent();
  const auto end = std::next(pieces.back().back()->getIterator());
  std::unordered_set<const llvm::Value*> waiting;
  for (const auto& piece : pieces) waiting.insert(piece.begin(), piece.end());
  const auto is_waiting = [&](const llvm::Value* value) { return waiting.contains(value); };
  for (std::vector<size_t> done(pieces.size()); !waiting.empty();) {
    for (size_t i = 0; i < pieces.size(); ++i) {
      if (done[i] == pieces[i].size() ||
          llvm::any_of(pieces[i][done[i]]->operand_values(), is_waiting))
        continue;
      llvm::Instruction* next = pieces[i][done[i]++];
      next->moveBefore(block, end);
      waiting.erase(next);
    }
  }
}

}  // namespace kiln::compiler
