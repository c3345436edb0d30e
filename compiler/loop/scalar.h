// The expressions of the loop IR: how one element is computed.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "compiler/ir/expr.h"
#include "compiler/ir/op.h"

namespace kiln::compiler {

// The condition 0 <= index < extent.
struct Bound {
  Expr index;
  Expr extent;

  friend bool operator==(const Bound&, const Bound&) = default;
};

using Bounds = std::vector<Bound>;

struct ScalarNode;
// An immutable expression. Expressions share nodes, so a traversal must visit each node only once.
using Scalar = std::shared_ptr<const ScalarNode>;

struct ScalarNode {
  enum class Kind : uint8_t {
    kConstant,  // `constant`.
    kIndex,     // index[0], as an int64.
    kLoad,      // Buffer `name` at `index`. Out of bounds it is safe, but its value is undefined.
    kMap,       // `op` of the operands.
    kGuard,     // operands[0] where all `bounds` hold, and operands[1] elsewhere.
    kLet,       // operands[1], with the variable `name` as operands[0] clamped to below index[0].
  };

  Kind kind = Kind::kConstant;
  ElementType type = ElementType::kFloat32;
  std::vector<Scalar> operands;
  Op op = Op::kCopy;
  Element constant = {.integer = 0};
  std::string name;
  Exprs index;
  Bounds bounds;
};

Scalar MakeConstant(ElementType type, Element value);
Scalar MakeIndex(const Expr& value);
Scalar MakeLoad(ElementType type, const std::string& buffer, Exprs index);
Scalar MakeMap(Op op, std::vector<Scalar> operands);
Scalar MakeCast(ElementType to, const Scalar& value, Op op = Op::kCast);
Scalar MakeGuard(Bounds bounds, const Scalar& inside, const Scalar& outside);
Scalar MakeLet(const std::string& variable, const Expr& extent, const Scalar& value,
               const Scalar& body);

// Calls `visit` once for each node under `roots`, operands before their users. Skips null roots.
void VisitScalars(const std::vector<Scalar>& roots,
                  const std::function<void(const Scalar&)>& visit);

// Rebuilds expressions from the leaves up. A node that they share is rewritten once, and stays
// shared.
class ScalarRewriter {
 public:
  // `rewrite` gets a copy of each node with its operands already rewritten.
  explicit ScalarRewriter(std::function<Scalar(ScalarNode)> rewrite)
      : rewrite_(std::move(rewrite)) {}

  Scalar operator()(const Scalar& scalar);

 private:
  std::function<Scalar(ScalarNode)> rewrite_;
  std::map<Scalar, Scalar> done_;
};

// Returns a rewriter that applies `change` to every index expression.
ScalarRewriter IndexRewriter(std::function<Expr(const Expr&)> change);

}  // namespace kiln::compiler
