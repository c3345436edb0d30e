// The instruction "dot" (compiler/loop/dot_product.h), either native or built from simpler
// instructions.

#include <llvm/IR/Module.h>

#include "compiler/codegen/emit_math.h"

namespace kiln::compiler {
namespace {

using llvm::Value;

// Returns the width of `value` in bits if it exactly fills one of the target's x86 vector
// registers, and otherwise 0.
int64_t RegisterBits(Value* value, const Target& target) {
  const int64_t bits = static_cast<int64_t>(value->getType()->getPrimitiveSizeInBits());
  return target.architecture == Target::Architecture::kX86 &&
                 bits <= int64_t{8} * target.vector_bytes &&
                 (bits == 128 || bits == 256 || bits == 512)
             ? bits
             : 0;
}

// Calls an x86 intrinsic, bit-casting the operands. It is looked up by name, because the header
// that lists them is slow to compile.
Value* CallWithBits(llvm::IRBuilder<>& b, const std::string& name, std::vector<Value*> operands) {
  llvm::Function* function = llvm::Intrinsic::getOrInsertDeclaration(
      b.GetInsertBlock()->getModule(), llvm::Intrinsic::lookupIntrinsicID("llvm.x86." + name));
  for (unsigned i = 0; i < operands.size(); ++i)
    operands[i] = b.CreateBitCast(operands[i], function->getArg(i)->getType());
  return b.CreateCall(function, operands);
}

}  // namespace

Value* MathEmitter::Dot(Value* a, Value* b, Value* sum) {
  std::vector operands = {a, b, sum};
  SplatToMatch(operands);
  return sum->getType()->isFPOrFPVectorTy() ? DotOfHalves(operands[0], operands[1], operands[2])
                                            : DotOfBytes(operands[0], operands[1], operands[2]);
}

// The fallback adds in the same order as VDPBF16PS, the upper halves first.
Value* MathEmitter::DotOfHalves(Value* a, Value* b, Value* sum) {
  if (const int64_t bits = RegisterBits(sum, target_); bits > 0 && target_.has_bfloat16_dot)
    return CallWithBits(b_, Cat("avx512bf16.dpbf16ps.", bits), {sum, a, b});
  for (const bool upper : {true, false}) {
    const auto half = [&](Value* word) {
      return b_.CreateBitCast(upper ? b_.CreateAnd(word, 0xFFFF0000) : b_.CreateShl(word, 16),
                              sum->getType());
    };
    Value* left = half(a);
    sum = MultiplyAdd(left, half(b), sum);
  }
  return sum;
}

Value* MathEmitter::DotOfBytes(Value* unsigned_bytes, Value* signed_bytes, Value* sum) {
  const int64_t bits = RegisterBits(sum, target_);
  if (bits > 0 && target_.has_byte_dot)
    return CallWithBits(b_, Cat("avx512.vpdpbusd.", bits), {sum, unsigned_bytes, signed_bytes});
  // PMADDUBSW would take the bytes as they are, but it saturates.
  const int width = bits > 0 ? 16 : 32;
  llvm::Type* parts =
      bits > 0 ? llvm::FixedVectorType::get(b_.getInt16Ty(), bits / width) : sum->getType();
  for (int shift = 0; shift < width; shift += 8) {
    Value* left = b_.CreateBitCast(unsigned_bytes, parts);
    Value* right = b_.CreateBitCast(signed_bytes, parts);
    if (shift > 0) left = b_.CreateLShr(left, shift);
    if (shift < width - 8) {
      left = b_.CreateAnd(left, 0xFF);
      right = b_.CreateShl(right, width - 8 - shift);
    }
    right = b_.CreateAShr(right, width - 8);
    const char* pairs =
        bits == 512 ? "avx512.pmaddw.d.512" : (bits == 256 ? "avx2.pmadd.wd" : "sse2.pmadd.wd");
    sum = b_.CreateAdd(
        sum, bits > 0 ? CallWithBits(b_, pairs, {left, right}) : b_.CreateMul(left, right));
  }
  return sum;
}

}  // namespace kiln::compiler
