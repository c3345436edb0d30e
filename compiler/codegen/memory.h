#pragma once

#include <string>

#include "compiler/codegen/emit_index.h"
#include "compiler/loop/kernel.h"

namespace kiln::compiler {

// Emits a kernel's loads and stores. Every access is tested against its buffer's shape unless it is
// proved to be inside, so no schedule can cause an access out of bounds.
class Memory {
 public:
  virtual ~Memory() = default;

  // Emits a load. Its value is zero where the index is outside the buffer or one of `bounds` fails.
  virtual llvm::Value* Load(const IndexEmitter& scope, const std::string& buffer,
                            const Exprs& index, Bounds bounds) = 0;
  // Emits a store that skips the lanes where the index is outside the buffer or one of `bounds`
  // fails.
  virtual void Store(const IndexEmitter& scope, const std::string& buffer, const Exprs& index,
                     const Bounds& bounds, llvm::Value* value) = 0;
  virtual void Prefetch(const IndexEmitter& /*scope*/, const std::string& /*buffer*/,
                        const Expr& /*offset*/) {}

 protected:
  // Returns `bounds` together with the conditions that `index` is inside the buffer.
  static Bounds Inside(const Buffer& buffer, const Exprs& index, Bounds bounds) {
    for (size_t d = 0; d < index.size(); ++d) bounds.push_back({index[d], buffer.type.shape[d]});
    return bounds;
  }

  static llvm::Value* Invariant(llvm::LoadInst* load) {
    load->setMetadata(llvm::LLVMContext::MD_invariant_load,
                      llvm::MDNode::get(load->getContext(), {}));
    return load;
  }
};

}  // namespace kiln::compiler
