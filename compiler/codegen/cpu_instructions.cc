// What some CPUs have an instruction for and LLVM does not find by itself: scaling by a power
// of two, looking up in a small table, and "dot" (compiler/loop/dot_product.h). On other targets
// the last two are built from simpler instructions.

#include <llvm/Analysis/VectorUtils.h>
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

const char* AddPairsOfProducts(int64_t bits) {
  return bits == 512 ? "avx512.pmaddw.d.512" : (bits == 256 ? "avx2.pmadd.wd" : "sse2.pmadd.wd");
}

}  // namespace

Value* MathEmitter::TimesPowerOfTwo(Value* x, Value* n) {
  constexpr int kBits = 512;
  constexpr int kLanes = 16;
  constexpr int kCurrentRounding = 4;
  const auto* type = llvm::dyn_cast<llvm::FixedVectorType>(x->getType());
  if (target_.vector_bytes * 8 != kBits || type == nullptr || type->getNumElements() % kLanes != 0)
    return nullptr;
  std::vector<Value*> parts;
  for (unsigned first = 0; first < type->getNumElements(); first += kLanes) {
    const auto lanes = llvm::createSequentialMask(first, kLanes, 0);
    Value* part = b_.CreateShuffleVector(x, lanes);
    parts.push_back(CallWithBits(b_, "avx512.mask.scalef.ps.512",
                                 {part, b_.CreateShuffleVector(n, lanes), part, b_.getInt16(0xFFFF),
                                  b_.getInt32(kCurrentRounding)}));
  }
  return parts.size() == 1 ? parts[0] : llvm::concatenateVectors(b_, parts);
}

Value* MathEmitter::LookUpInSixteen(llvm::ArrayRef<float> table, Value* positions) {
  const auto constant = [&](llvm::ArrayRef<float> floats) {
    return llvm::ConstantDataVector::get(b_.getContext(), floats);
  };
  const int64_t bits = RegisterBits(positions, target_);
  if (bits == 512) return CallWithBits(b_, "avx512.permvar.sf.512", {constant(table), positions});
  if (bits == 256) {
    Value* lower = CallWithBits(b_, "avx2.permps", {constant(table.take_front(8)), positions});
    Value* upper = CallWithBits(b_, "avx2.permps", {constant(table.take_back(8)), positions});
    return b_.CreateSelect(b_.CreateIsNeg(b_.CreateShl(positions, 28)), upper, lower);
  }
  const unsigned lanes = target_.vector_bytes / 4;
  Value* within = b_.CreateAnd(positions, 15);
  Value* floats = llvm::PoisonValue::get(llvm::FixedVectorType::get(b_.getFloatTy(), lanes));
  for (unsigned lane = 0; lane < lanes; ++lane) {
    Value* found = b_.CreateExtractElement(constant(table), b_.CreateExtractElement(within, lane));
    floats = b_.CreateInsertElement(floats, found, lane);
  }
  return floats;
}

Value* MathEmitter::Dot(Value* a, Value* b, ElementType word, Value* sum) {
  std::vector operands = {a, b, sum};
  SplatToMatch(operands);
  if (word != ElementType::kInt32)
    return DotOfShorts(operands[0], operands[1], word == ElementType::kInt16, operands[2]);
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

Value* MathEmitter::DotOfShorts(Value* shorts, Value* bytes, bool is_signed, Value* sum) {
  const auto* sums = llvm::dyn_cast<llvm::FixedVectorType>(sum->getType());
  const unsigned lanes = sums == nullptr ? 1 : sums->getNumElements();
  const auto pairs_of = [&](llvm::Type* element) {
    return llvm::FixedVectorType::get(element, 2 * lanes);
  };
  llvm::Type* narrow = pairs_of(b_.getInt16Ty());
  Value* left = b_.CreateBitCast(shorts, narrow);
  Value* right =
      b_.CreateIntCast(b_.CreateBitCast(bytes, pairs_of(b_.getInt8Ty())), narrow, is_signed);
  if (const int64_t bits = RegisterBits(sum, target_); bits > 0) {
    return target_.has_byte_dot
               ? CallWithBits(b_, Cat("avx512.vpdpwssd.", bits), {sum, left, right})
               : b_.CreateAdd(sum, CallWithBits(b_, AddPairsOfProducts(bits), {left, right}));
  }
  llvm::Type* wide = pairs_of(b_.getInt32Ty());
  Value* products = b_.CreateMul(b_.CreateSExt(left, wide), b_.CreateSExt(right, wide));
  Value* even = b_.CreateShuffleVector(products, llvm::createStrideMask(0, 2, lanes));
  Value* odd = b_.CreateShuffleVector(products, llvm::createStrideMask(1, 2, lanes));
  return b_.CreateAdd(sum, b_.CreateBitCast(b_.CreateAdd(even, odd), sum->getType()));
}

Value* MathEmitter::DotInShorts(Value* unsigned_bytes, Value* signed_bytes, Value* sum) {
  const int64_t bits = RegisterBits(sum, target_);
  const char* name = bits == 512 ? "avx512.pmaddubs.w.512"
                                 : (bits == 256 ? "avx2.pmadd.ub.sw" : "ssse3.pmadd.ub.sw.128");
  Value* pairs = CallWithBits(b_, name, {unsigned_bytes, signed_bytes});
  return b_.CreateBitCast(b_.CreateAdd(b_.CreateBitCast(sum, pairs->getType()), pairs),
                          sum->getType());
}

Value* MathEmitter::AddPairsOfShorts(Value* sum) {
  constexpr int64_t kTwoOnes = 0x00010001;
  return CallWithBits(b_, AddPairsOfProducts(RegisterBits(sum, target_)),
                      {sum, Int(sum, kTwoOnes)});
}

Value* MathEmitter::DotOfSignedBytes(Value* a, Value* b, Value* sum) {
  llvm::Type* bytes = llvm::FixedVectorType::get(b_.getInt8Ty(), target_.vector_bytes);
  return b_.CreateIntrinsic(llvm::Intrinsic::lookupIntrinsicID("llvm.aarch64.neon.sdot"),
                            {sum->getType(), bytes},
                            {sum, b_.CreateBitCast(a, bytes), b_.CreateBitCast(b, bytes)});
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

    sum = b_.CreateAdd(sum, bits > 0 ? CallWithBits(b_, AddPairsOfProducts(bits), {left, right})
                                     : b_.CreateMul(left, right));
  }
  return sum;
}

}  // namespace kiln::compiler
