#include "compiler/codegen/emit_memory.h"

#include <algorithm>
#include <bit>

#include "compiler/codegen/emit_control.h"
#include "protocol/bundle/bundle_header.h"
#include "protocol/bundle/kernel_abi.h"

namespace kiln::compiler {
namespace {

using llvm::Value;
using protocol::kAlignment;

// Smaller buffers go on the stack, from where LLVM can lift them into registers.
constexpr int64_t kLargestOnStack = 2048;
constexpr int kMaxPieceElements = 16;

llvm::Align AlignmentOf(ElementType type) { return llvm::Align(BytesOf(type)); }

// A contiguous load that supplies some lanes of a vector.
struct Piece {
  Expr start;
  int width;
  std::vector<int> picks;  // For each lane, its element of the load, or -1.
};

// Returns loads that cover the lanes of `offset` and reach no further than they do. Returns none if
// that takes more than one for every two lanes.
std::vector<Piece> PiecesFor(const IndexEmitter& scope, const Expr& offset) {
  const int lanes = scope.lanes();
  const size_t most = lanes / 2;
  if (std::abs(scope.LaneStride(offset).value_or(0)) >= lanes) return {};
  std::vector<Piece> pieces;
  for (IndexEmitter::LaneGroup& group :
       scope.GroupLanes(offset, most).value_or(std::vector<IndexEmitter::LaneGroup>())) {
    std::ranges::sort(group.members, {}, [](const auto& member) { return member.second; });
    for (auto next = group.members.begin(); next != group.members.end();) {
      const auto reach = [&](int64_t span) {
        return std::find_if(next, group.members.end(), [&](const auto& member) {
          return member.second >= next->second + span;
        });
      };
      const int64_t used =
          std::prev(reach(std::min(lanes, kMaxPieceElements)))->second - next->second + 1;
      const auto width =
          static_cast<int>(std::min(std::bit_ceil<uint64_t>(used),
                                    std::bit_floor<uint64_t>(group.greatest - group.least + 1)));
      const int64_t start = std::min(next->second, group.greatest + 1 - width);
      Piece& piece = pieces.emplace_back(group.base + start, width, std::vector(lanes, -1));
      for (const auto end = reach(start + width - next->second); next != end; ++next)
        piece.picks[next->first] = static_cast<int>(next->second - start);
    }
  }
  return pieces.size() <= most ? pieces : std::vector<Piece>();
}

// Turns a mask of lanes into one of the piece's elements. No two lanes may pick the same element.
Value* MaskOf(llvm::IRBuilder<>& b, const Piece& piece, Value* of_lanes) {
  const auto lanes = static_cast<int>(piece.picks.size());
  std::vector<int> owners(piece.width, lanes);
  for (int lane = 0; lane < lanes; ++lane) {
    if (piece.picks[lane] >= 0) owners[piece.picks[lane]] = lane;
  }
  return b.CreateShuffleVector(of_lanes, llvm::Constant::getNullValue(of_lanes->getType()), owners);
}

}  // namespace

MemoryEmitter::MemoryEmitter(llvm::IRBuilder<>& builder, MathEmitter& math, const Kernel& kernel,
                             const IndexEmitter& scope, Value* buffers, Value* scratch,
                             Value* context)
    : b_(builder), math_(math), zeros_(Invariant(b_.CreateLoad(b_.getPtrTy(), context, "zeros"))) {
  for (const Buffer& buffer : kernel.buffers) {
    Place place{&buffer, buffer.type.element, nullptr};
    if (!buffer.is_argument() && IsHalf(place.stored)) place.stored = ElementType::kFloat32;
    const Expr bytes = TensorType{place.stored, buffer.type.shape, buffer.type.layout}.bytes();
    if (buffer.is_argument()) {
      place.base = Invariant(b_.CreateLoad(
          b_.getPtrTy(), b_.CreateConstGEP1_64(b_.getPtrTy(), buffers, places_.size()),
          buffer.name));
    } else if (ProveAtMost(bytes, kLargestOnStack) && bytes.is_constant()) {
      llvm::AllocaInst* slot =
          b_.CreateAlloca(llvm::ArrayType::get(math_.MemoryType(place.stored),
                                               bytes.value() / BytesOf(place.stored)),
                          nullptr, buffer.name);
      slot->setAlignment(llvm::Align(kAlignment));
      place.base = slot;
    } else {
      place.base = b_.CreatePtrAdd(scratch, scope.Emit(scratch_bytes_), buffer.name);
      scratch_bytes_ = scratch_bytes_ + CeilDiv(bytes, kAlignment) * kAlignment;
    }
    places_[buffer.name] = place;
  }
}

// Each loop adds its own terms to the address, so that LLVM can hoist those of outer loops. The
// constant goes last, where it becomes a displacement and lets neighbours share the rest.
Value* MemoryEmitter::Address(const IndexEmitter& scope, const Place& place, Value* base,
                              const Expr& offset) {
  llvm::Type* element = math_.MemoryType(place.stored);
  std::map<int, Expr> by_depth;
  for (const Expr::Term& term : offset.terms()) {
    Expr& sum = by_depth[scope.DepthOf(Expr(term))];
    sum = sum + Expr(term);
  }
  for (const auto& [depth, sum] : by_depth) base = b_.CreateGEP(element, base, scope.Emit(sum));
  return offset.constant() == 0 ? base
                                : b_.CreateGEP(element, base, b_.getInt64(offset.constant()));
}

Value* MemoryEmitter::PlainLoad(const Place& place, llvm::Type* type, Value* address) {
  llvm::LoadInst* load = b_.CreateAlignedLoad(type, address, AlignmentOf(place.stored));
  return place.buffer->is_read_only() ? Invariant(load) : load;
}

// Lanes that the mask turns off are zero. A null mask turns none off.
Value* MemoryEmitter::LoadUnder(Value* mask, const Place& place, llvm::Type* type, Value* address) {
  if (mask == nullptr) return PlainLoad(place, type, address);
  return b_.CreateMaskedLoad(type, address, AlignmentOf(place.stored), mask,
                             llvm::Constant::getNullValue(type));
}

// Returns an address in the buffer if the uniform tests pass, and otherwise the page of zeros. The
// terms that change in loops inside the tests stay in `offset`, for the caller to add, if the page
// is large enough to cover them. LLVM can then hoist the choice out of those loops.
Value* MemoryEmitter::BaseOrZeros(const IndexEmitter& scope, const Place& place,
                                  const IndexEmitter::Tests& tests, Expr& offset) {
  std::set<std::string> tested;
  int test_depth = 0;
  for (const Bound& bound : tests.unresolved_uniform) bound.index.CollectVariables(tested);
  for (const Bound& bound : tests.uniform)
    test_depth = std::max(test_depth, scope.DepthOf(bound.index));
  const auto fits_page = [&](const Expr& terms) {
    return scope.ranges().ProveWithin(terms, protocol::kZeroBytes / BytesOf(place.stored));
  };
  const Expr lanes = TermsWhere(offset, [&](const Expr& term) { return scope.Varies(term); });
  Expr after = TermsWhere(offset, [&](const Expr& term) {
    if (scope.Varies(term)) return true;
    const int depth = scope.DepthOf(term);
    if (depth != 0 && depth <= test_depth) return false;
    // No page can be shown to cover a term with an open dimension.
    const auto bounds = scope.ranges().Bounds(term);
    return bounds.low.is_constant() && bounds.high.is_constant() &&
           std::ranges::none_of(tested, [&](const std::string& name) { return term.Uses(name); });
  });
  if (!fits_page(after)) after = lanes;
  // The steps of unrolled loops are displacements. Without them, the loads of a window's row all
  // choose between the same two addresses.
  const Expr steps = TermsWhere(offset - after, [&](const Expr& term) {
    return term.terms()[0].factors[0]->kind == Expr::Kind::kVariable &&
           scope.Resolve(term).is_constant();
  });
  const bool shares = steps != 0 && fits_page(after + steps);
  if (shares) after = after + steps;
  Value* address =
      Address(scope, place, place.base, scope.AtLane(scope.Resolve(offset - after), 0));
  offset = after;
  if (!shares) return b_.CreateSelect(scope.EmitAll(tests.uniform), address, zeros_);
  // The tests of inner loops go first, since they are the ones that those loads have in common.
  Bounds in_order = tests.uniform;
  std::ranges::stable_sort(in_order, std::greater(),
                           [&](const Bound& test) { return scope.DepthOf(test.index); });
  for (const Bound& test : in_order)
    address = b_.CreateSelect(scope.EmitAll({test}), address, zeros_);
  return address;
}

// Lanes that are close together in memory, such as those of a small stride or of a repeated
// element, come from a few contiguous loads and shuffles.
Value* MemoryEmitter::Gather(const IndexEmitter& scope, const Place& place, const Expr& offset,
                             const IndexEmitter::Tests& tests) {
  const std::vector<Piece> pieces = PiecesFor(scope, offset);
  const std::optional<Bounds> everywhere = scope.InAllLanes(tests.All());
  const auto by_lanes = [&] {
    return GatherLanes(scope, place, offset, scope.EmitAll(tests.All()));
  };
  if (pieces.empty() || !everywhere) return by_lanes();
  llvm::Type* element = math_.MemoryType(place.stored);
  // With a mask of the lanes, each piece loads only the elements of those that are on.
  const auto by_pieces = [&](Value* mask) {
    Value* result = llvm::PoisonValue::get(llvm::FixedVectorType::get(element, scope.lanes()));
    for (const Piece& piece : pieces) {
      Value* address = Address(scope, place, place.base, piece.start);
      Value* loaded = LoadUnder(mask == nullptr ? nullptr : MaskOf(b_, piece, scope.Widen(mask)),
                                place, llvm::FixedVectorType::get(element, piece.width), address);
      std::vector<int> blend(scope.lanes());
      for (int lane = 0; lane < scope.lanes(); ++lane)
        blend[lane] = lane + (piece.picks[lane] < 0 ? 0 : scope.lanes());
      result = b_.CreateShuffleVector(result, b_.CreateShuffleVector(loaded, piece.picks), blend);
    }
    return result;
  };
  const bool masks_pieces =
      math_.target().has_cheap_masks && scope.LaneStride(offset).value_or(0) != 0;
  return EmitChoice(
      b_, scope.EmitAll(*everywhere), [&] { return by_pieces(nullptr); },
      [&] { return masks_pieces ? by_pieces(scope.EmitAll(tests.All())) : by_lanes(); });
}

Value* MemoryEmitter::GatherLanes(const IndexEmitter& scope, const Place& place, const Expr& offset,
                                  Value* mask) {
  llvm::Type* element = math_.MemoryType(place.stored);
  auto* type = llvm::FixedVectorType::get(element, scope.lanes());
  Value* result = llvm::Constant::getNullValue(type);
  if (mask == nullptr && scope.LaneStride(offset)) {
    for (int lane = 0; lane < scope.lanes(); ++lane) {
      result = b_.CreateInsertElement(
          result,
          PlainLoad(place, element, Address(scope, place, place.base, scope.AtLane(offset, lane))),
          lane);
    }
    return result;
  }
  Value* addresses = scope.Widen(Address(scope, place, place.base, offset));
  return b_.CreateMaskedGather(type, addresses, AlignmentOf(place.stored),
                               mask != nullptr ? scope.Widen(mask) : nullptr, result);
}

Value* MemoryEmitter::Load(const IndexEmitter& scope, const std::string& buffer, const Exprs& index,
                           Bounds bounds) {
  const Place& place = places_.at(buffer);
  const IndexEmitter::Tests tests = scope.Sort(Inside(*place.buffer, index, std::move(bounds)));
  if (tests.never) return llvm::Constant::getNullValue(math_.RegisterType(place.stored));
  Expr offset = scope.Simplify(place.buffer->type.Offset(index));
  const Expr resolved = scope.Resolve(offset);
  const bool is_vector = scope.Varies(resolved) || !tests.varying.empty();
  if (is_vector && scope.LaneStride(resolved) != 1)
    return math_.FromMemory(place.stored, Gather(scope, place, resolved, tests));

  Value* base = place.base;
  if (!tests.uniform.empty()) {
    if (is_vector ? scope.LaneStride(offset) != 1 : scope.Varies(offset)) offset = resolved;
    base = BaseOrZeros(scope, place, tests, offset);
  }
  Value* address =
      Address(scope, place, base,
              scope.AtLane(tests.uniform.empty() ? resolved : scope.Resolve(offset), 0));
  llvm::Type* type = math_.MemoryType(place.stored);
  if (is_vector) type = llvm::FixedVectorType::get(type, scope.lanes());
  return math_.FromMemory(place.stored,
                          LoadUnder(scope.EmitAll(tests.varying), place, type, address));
}

void MemoryEmitter::Store(const IndexEmitter& scope, const std::string& buffer, const Exprs& index,
                          const Bounds& bounds, Value* value) {
  const Place& place = places_.at(buffer);
  const IndexEmitter::Tests tests = scope.Sort(Inside(*place.buffer, index, bounds));
  if (tests.never) return;
  const Expr offset = scope.Resolve(place.buffer->type.Offset(index));
  value = math_.ToMemory(place.stored, value);
  if (!scope.Varies(offset)) {
    const llvm::Align alignment = AlignmentOf(place.stored);
    Value* address = Address(scope, place, place.base, offset);
    if (Value* mask = scope.EmitAll(tests.All())) {
      b_.CreateMaskedStore(b_.CreateVectorSplat(1, value), address, alignment,
                           b_.CreateVectorSplat(1, mask));
    } else {
      b_.CreateAlignedStore(value, address, alignment);
    }
    return;
  }
  EmitIf(b_, scope.EmitAll(tests.uniform), [&] {
    StoreLanes(scope, place, offset, scope.EmitAll(tests.varying), scope.Widen(value));
  });
}

void MemoryEmitter::StoreLanes(const IndexEmitter& scope, const Place& place, const Expr& offset,
                               Value* mask, Value* value) {
  const llvm::Align alignment = AlignmentOf(place.stored);
  const auto at_lane = [&](int lane) {
    return Address(scope, place, place.base, scope.AtLane(offset, lane));
  };
  const std::optional<int64_t> stride = scope.LaneStride(offset);
  if (stride == 1 && mask == nullptr) {
    b_.CreateAlignedStore(value, at_lane(0), alignment);
  } else if (stride == 1) {
    b_.CreateMaskedStore(value, at_lane(0), alignment, mask);
  } else if (stride && mask == nullptr) {
    for (int lane = 0; lane < scope.lanes(); ++lane) {
      Value* element = b_.CreateExtractElement(value, lane);
      b_.CreateAlignedStore(element, at_lane(lane), alignment);
    }
  } else {
    b_.CreateMaskedScatter(value, Address(scope, place, place.base, offset), alignment, mask);
  }
}

std::optional<MemoryEmitter::Rows> MemoryEmitter::EvenRows(IndexEmitter scope,
                                                           const std::string& buffer,
                                                           const Exprs& index, const Bounds& bounds,
                                                           const Loop& loop, int64_t first,
                                                           int64_t count) {
  const Place& place = places_.at(buffer);
  scope.Bind(loop.name, loop.extent, b_.getInt64(first));
  const IndexEmitter::Tests tests = scope.Sort(Inside(*place.buffer, index, bounds));
  const Expr offset = scope.Resolve(place.buffer->type.Offset(index));
  Expr stride;
  if (tests.never || !tests.varying.empty() || scope.LaneStride(offset) != 1 ||
      !IsLinearIn(offset, loop.name, &stride))
    return std::nullopt;
  Bounds ends;
  for (const Bound& test : tests.uniform) {
    if (!IsLinearIn(test.index, loop.name)) return std::nullopt;
    for (const int64_t end : {first, first + count - 1})
      ends.push_back({Substitute(test.index, {{loop.name, end}}), test.extent});
  }
  const IndexEmitter::Tests at_ends = scope.Sort(ends);
  if (at_ends.never) return std::nullopt;
  return Rows{
      Address(scope, place, place.base, Substitute(scope.AtLane(offset, 0), {{loop.name, first}})),
      scope.Emit(stride * BytesOf(place.stored)), scope.EmitAll(at_ends.uniform)};
}

void MemoryEmitter::Prefetch(const IndexEmitter& scope, const std::string& buffer,
                             const Expr& offset) {
  const Place& place = places_.at(buffer);
  Value* address = Address(scope, place, place.base, scope.AtLane(scope.Resolve(offset), 0));
  // For reading, into the second-level cache, as data.
  b_.CreateIntrinsic(llvm::Intrinsic::prefetch, {b_.getPtrTy()},
                     {address, b_.getInt32(0), b_.getInt32(2), b_.getInt32(1)});
}

}  // namespace kiln::compiler
