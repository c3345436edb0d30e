#include "compiler/operators/heads.h"

#include <cmath>

#include "compiler/ir/ranges.h"
#include "compiler/operators/formula.h"

namespace kiln::compiler {

Value SplitHeads(OnnxNode& n, Value x, const Expr& heads) {
  Require(x.rank() == 3 && heads != 0 && ProveAtMost(0, heads),
          "it takes inputs of rank 3 and a positive num_heads");
  return n.Transpose(
      n.Reshape(x, {x.shape()[0], x.shape()[1], heads, FloorDiv(x.shape()[2], heads)}),
      {0, 2, 1, 3});
}

Value JoinHeads(OnnxNode& n, Value x) {
  const Exprs& s = x.shape();
  return n.Reshape(n.Transpose(x, {0, 2, 1, 3}), {s[0], s[2], s[1] * s[3]});
}

// The pairs get an axis of their own. Each element is then its own product with the cosine, plus or
// minus its partner's product with the sine.
Value Rotated(OnnxNode& n, Value x, Value cos, Value sin, const Expr& half, bool interleaved) {
  const Expr size = x.shape()[3];
  Require(cos.rank() == 3 && sin.rank() == 3, "the caches have the wrong rank");
  n.RequireAtMost(half * 2, size, "more than the head is to be rotated");
  const int64_t axis = interleaved ? 4 : 3;
  const auto in_pairs = [&](const Exprs& outer, const Expr& pair) {
    return Joined({outer, interleaved ? Exprs{half, pair} : Exprs{pair, half}});
  };
  const auto angles = [&](Value cache) {
    n.RequireAtMost(half, cache.shape()[2], "the cache is too narrow");
    return Real{&n, n.Slice(cache, 2, 0, half)}.Shaped(
        in_pairs({cache.shape()[0], 1, cache.shape()[1]}, 1));
  };
  const Real cosine = angles(cos);
  const Real sine = angles(sin);
  const Real own = Real{&n, n.Slice(x, 3, 0, half * 2)}.Shaped(in_pairs(Part(x.shape(), 0, 3), 2));
  const Real partner{&n, n.Slice(own.value, axis, 1, 2, -1)};
  const Real sign = CountAlong(n, 2, axis, 5, x.element()) * 2 - 1;
  const Real straight = own * cosine;
  const Real signed_sine = sine * sign;
  const Value result =
      (straight + partner * signed_sine).Shaped(Resized(x.shape(), 3, half * 2)).value;
  return half * 2 == size ? result
                          : n.Concat({result, n.Slice(x, 3, half * 2, size - half * 2)}, 3);
}

Value ScaledProducts(OnnxNode& n, Value query, Value key) {
  const Value product = n.MatMul(query, n.Transpose(key, {0, 1, 3, 2}));
  const double scale = n.Real("scale", 0) != 0
                           ? n.Real("scale", 0)
                           : 1 / std::sqrt(static_cast<double>(query.shape()[3].value()));
  return n.Mul(product, n.Scalar(query, scale));
}

}  // namespace kiln::compiler
