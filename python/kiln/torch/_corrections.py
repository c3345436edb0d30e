"""Replaces those of the exporter's translations that do not compute what PyTorch does.

Most of them are wrong only for some values, so a comparison on one input would not notice.
"""

import math
from typing import Any

import onnx_ir
import torch
from onnxscript import opset18 as op
from torch.fx import Node

aten = torch.ops.aten
Value = Any  # The exporter tells operands from attributes by annotations, and this is an operand.

# Without its translation, an operator gets PyTorch's own decomposition, if it has one.
_WITHDRAWN = (
    *("aten::logaddexp", "aten::logaddexp2", "aten::log_sigmoid"),  # These overflow.
    *("aten::_upsample_bilinear2d_aa", "aten::_upsample_bicubic2d_aa"),
)


def _like(number: float, value: Value) -> Value:
    return op.CastLike(op.Constant(value=onnx_ir.tensor(number, onnx_ir.DataType.DOUBLE)), value)


def _log1p(x: Value) -> Value:
    """The ratio undoes the rounding of 1 + x."""
    one = _like(1, x)
    total = op.Add(x, one)
    rounded = op.Sub(total, one)
    ratio = op.Where(op.Equal(rounded, x), one, op.Div(x, rounded))
    return op.Where(op.Equal(total, one), x, op.Mul(op.Log(total), ratio))


def _expm1(x: Value) -> Value:
    one, half = _like(1, x), op.Tanh(op.Mul(x, _like(0.5, x)))
    near_zero = op.Div(op.Add(half, half), op.Sub(one, half))
    return op.Where(op.Less(op.Abs(x), one), near_zero, op.Sub(op.Exp(x), one))


def _has_sign_bit(x: Value) -> Value:
    return op.Less(op.Add(x, op.Reciprocal(x)), _like(0, x))


def _atan2(y: Value, x: Value) -> Value:
    rise, run = op.Abs(y), op.Abs(x)
    angle = op.Atan(op.Where(op.Equal(rise, run), op.Sign(rise), op.Div(rise, run)))
    angle = op.Where(_has_sign_bit(x), op.Sub(_like(math.pi, x), angle), angle)
    return op.Where(_has_sign_bit(y), op.Neg(angle), angle)


def _size(x: Value, axis: int) -> Value:
    return op.Gather(op.Shape(x), [axis])


def _positions(x: Value) -> Value:
    return op.Range(0, op.Squeeze(_size(x, -2)), 1)


def _with_heads_of(query: Value, x: Value) -> Value:
    if query.shape[-3] == x.shape[-3]:
        return x
    heads, before, after = _size(query, -3), op.Shape(x, end=-3), op.Shape(x, start=-2)
    group = op.Concat(op.Div(heads, _size(x, -3)), op.Constant(value_ints=[1, 1]), axis=0)
    repeated = op.Expand(op.Unsqueeze(x, [-3]), group)
    return op.Reshape(repeated, op.Concat(before, heads, after, axis=0), allowzero=1)


def _attention(
    query: Value,
    key: Value,
    value: Value,
    attn_mask: Value = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Value:
    """Takes any rank, and gives zeros for a query that may see no key, as with left padding."""
    axes = list(range(len(key.shape)))
    if enable_gqa:
        key, value = _with_heads_of(query, key), _with_heads_of(query, value)
    if scale is None:
        depth = op.Cast(op.Squeeze(_size(query, -1)), to=onnx_ir.DataType.DOUBLE)
        factor = op.CastLike(op.Reciprocal(op.Sqrt(depth)), query)
    else:
        factor = _like(scale, query)
    keys = op.Transpose(key, perm=[*axes[:-2], axes[-1], axes[-2]])
    scores, hidden = op.Mul(op.MatMul(query, keys), factor), _like(-math.inf, query)
    if is_causal:
        earlier = op.LessOrEqual(_positions(key), op.Unsqueeze(_positions(query), [1]))
        scores = op.Where(earlier, scores, hidden)
    seen = attn_mask
    if attn_mask is not None and attn_mask.dtype == onnx_ir.DataType.BOOL:
        scores = op.Where(attn_mask, scores, hidden)
    elif attn_mask is not None:
        bias = op.CastLike(attn_mask, query)
        scores, seen = op.Add(scores, bias), op.Not(op.Equal(bias, hidden))
    weights = op.Softmax(scores, axis=-1)
    if dropout_p:
        weights, _ = op.Dropout(weights, dropout_p, True)
    result = op.MatMul(weights, value)
    if seen is None:
        return result
    sees_any = op.ReduceMax(op.Cast(seen, to=onnx_ir.DataType.FLOAT), [-1])
    return op.Where(op.Greater(sees_any, 0.0), result, _like(0, query))


def _amax(x: Value, dim: Value = None, keepdim: bool = False) -> Value:
    return op.ReduceMax(x, dim, keepdims=keepdim)


def _amin(x: Value, dim: Value = None, keepdim: bool = False) -> Value:
    return op.ReduceMin(x, dim, keepdims=keepdim)


def correct(registry: Any) -> None:
    for name in _WITHDRAWN:
        registry.functions.pop(name, None)
    for operator, translation in [
        (aten.log1p, _log1p),
        (aten.expm1, _expm1),
        (aten.atan2, _atan2),
        (aten.scaled_dot_product_attention, _attention),
        (aten.amax, _amax),
        (aten.amin, _amin),
    ]:
        registry.register_op(operator.default, translation)


def is_mistranslated(node: Node) -> bool:
    return node.target is aten.scatter_reduce.two and node.args[4] == "mean"
