"""Draws small ONNX models over operators, attributes, opsets, element types and graph forms.

Each family takes a GraphBuilder, whose opset is already drawn, and returns the outputs' names. A
draw need not be valid: one that ONNX Runtime rejects is left out of the comparison.
"""

from typing import Any

import numpy as np
import onnx
from onnx import AttributeProto, TensorProto, helper

from graph_builder import GraphBuilder

FAMILIES: dict[str, Any] = {}
FLOATS = (np.float32, np.float32, np.float16, np.float64)
NUMBERS = (*FLOATS, np.int32, np.int64, np.int8, np.uint8)


def family(least_opset: Any = 11) -> Any:
    def add(draw: Any) -> Any:
        FAMILIES[draw.__name__] = (draw, least_opset)
        return draw

    return add


def shape_of(g: GraphBuilder, least: int = 1, most: Any = 4) -> Any:
    return [g.pick(1, 2, 3, 5, 8, 17, 33 if d == 0 else 4) for d in range(g.between(least, most))][
        ::-1
    ]


def data(g: GraphBuilder, *shape: int, dtype: Any = np.float32) -> Any:
    if np.issubdtype(dtype, np.floating):
        return g.normal(*shape, dtype=dtype)
    return g.whole(-9 if np.issubdtype(dtype, np.signedinteger) else 0, 10, *shape, dtype=dtype)


def opened(g: GraphBuilder, array: Any) -> Any:
    return g.input(array, *[d for d in range(array.ndim) if g.pick(True, False)])


def tensor(g: GraphBuilder, *shape: int, dtype: Any = np.float32) -> Any:
    return opened(g, data(g, *shape, dtype=dtype))


def maybe(g: GraphBuilder, *options: Any) -> Any:
    return g.pick(None, *options)


def parameter(g: GraphBuilder, values: Any) -> Any:
    """Integers that the model holds, or that arrive at run time."""
    array = np.array(values, np.int64)
    return g.input(array) if g.between(0, 2) == 0 else array


def some_axes(g: GraphBuilder, rank: int, count: Any = None) -> Any:
    axes = g.random.permutation(rank)[: count or g.between(1, rank)]
    return [int(axis) - g.pick(0, rank) for axis in axes]


def with_axes(g: GraphBuilder, op: Any, since: Any, x: Any, axes: Any, **attributes: Any) -> Any:
    if g.opset >= since:
        return g(op, x, parameter(g, axes), **attributes)
    return g(op, x, axes=axes, **attributes)


@family()
def activations(g: GraphBuilder) -> Any:
    x = tensor(g, *shape_of(g), dtype=g.pick(*FLOATS))
    alpha, beta = maybe(g, 0.3, 1.5), maybe(g, 0.25)
    curves = "Sin Cos Atan Sinh Cosh Asinh Erf Softplus Softsign Tanh Round"
    choices: dict[str, Any] = {
        **{op: {"alpha": alpha} for op in ("Elu", "LeakyRelu", "ThresholdedRelu", "Celu")},
        **{op: {} for op in curves.split()},
        "HardSigmoid": {"alpha": alpha, "beta": beta},
        "Selu": {"alpha": alpha, "gamma": beta},
        "Shrink": {"lambd": alpha, "bias": beta},
    }
    op = g.pick(*choices)
    return g(op, x, **choices[op])


@family(14)
def arithmetic(g: GraphBuilder) -> Any:
    kind, shape = g.pick(*NUMBERS), shape_of(g)
    other = [g.pick(size, size, 1) for size in shape[g.between(0, len(shape)) :]]
    op = g.pick("Add", "Sub", "Mul", "Div", "Min", "Max", "Mod", "Pow", "Less", "Equal")
    right = data(g, *other, dtype=kind)
    right = np.asarray(np.abs(right) + kind(1)) if op in ("Div", "Mod", "Pow") else right
    left = data(g, *shape, dtype=kind)
    fmod = (1 if kind in FLOATS else g.pick(0, 1)) if op == "Mod" else None
    left = np.clip(np.abs(left), 0, 7) if op == "Pow" else left
    return g(
        op,
        *g.pick(
            (opened(g, left), opened(g, right)),
        ),
        fmod=fmod,
    )


@family()
def reductions(g: GraphBuilder) -> Any:
    shape = shape_of(g)
    x = tensor(g, *shape, dtype=g.pick(*FLOATS, np.int32))
    op = g.pick("Sum", "Mean", "Max", "Min", "L1", "L2", "SumSquare", "ArgMax", "ArgMin", "CumSum")
    axes = some_axes(g, len(shape))
    if op.startswith("Arg"):
        last = maybe(g, 1) if g.opset >= 12 else None
        return g(op, x, axis=axes[0], keepdims=maybe(g, 0), select_last_index=last)
    if op == "CumSum":
        return g(op, x, parameter(g, axes[0]), exclusive=maybe(g, 1), reverse=maybe(g, 1))
    return with_axes(g, "Reduce" + op, 13 if op == "Sum" else 18, x, axes, keepdims=maybe(g, 0))


@family()
def normalizations(g: GraphBuilder) -> Any:
    kind, groups = g.pick(np.float32, np.float16), g.pick(1, 2, 4)
    channels = groups * g.pick(1, 3, 8)
    x = tensor(g, 2, channels, *[g.pick(3, 5, 18) for _ in range(g.between(1, 2))], dtype=kind)
    op = g.pick("Softmax", "LogSoftmax", "Instance", "Exported", "Group")
    if op.endswith("Softmax"):
        return g(op, x, axis=maybe(g, 0, 1, -1))
    count = channels if op == "Instance" or (op == "Group" and g.opset >= 21) else groups
    affine = data(g, count, dtype=kind), data(g, count, dtype=kind)
    if op == "Group":
        return g("GroupNormalization", x, *affine, num_groups=groups)
    rows = g("Reshape", x, [0, groups, -1]) if op == "Exported" else x
    return g(
        "Reshape", g("InstanceNormalization", rows, *affine, epsilon=maybe(g, 0.1)), g("Shape", x)
    )


@family()
def movement(g: GraphBuilder) -> Any:
    shape = shape_of(g, 2)
    rank = len(shape)
    x = tensor(g, *shape, dtype=g.pick(*NUMBERS))
    op = g.pick(
        "Slice", "Slice", "Pad", "Pad", "Tile", "Transpose", "Concat", "Squeeze", "Unsqueeze"
    )
    axes = some_axes(g, rank, g.between(1, 2))
    if op == "Slice":
        starts, ends = ([g.pick(-99, -3, -1, 0, 1, 2, 99) for _ in axes] for _ in "se")
        steps = [g.pick(1, 1, 2, 3, -1, -2) for _ in axes]
        return g(op, x, *(parameter(g, each) for each in (starts, ends, axes, steps)))
    if op == "Pad":
        pads = [g.between(0, min(size - 1, 3)) for size in shape * 2]
        return g(op, x, parameter(g, pads), mode=maybe(g, "reflect", "edge", "wrap"))
    if op == "Tile":
        return g(op, x, parameter(g, [g.between(1, 3) for _ in shape]))
    if op == "Transpose":
        return g("Flatten", g(op, x, perm=g.random.permutation(rank).tolist()), axis=axes[0])
    if op == "Concat":
        return g(op, *[g.pick(x, g("Max", x, x)) for _ in range(g.between(2, 4))], axis=axes[0])
    return g("Identity", g(op, x)) if op == "Squeeze" else with_axes(g, op, 13, x, axes)


@family()
def pixel_shuffles(g: GraphBuilder) -> Any:
    block, height, width = g.between(2, 4), g.between(1, 5), g.pick(1, 7, 16, 37)
    if g.pick(True, False):
        return g("SpaceToDepth", tensor(g, 2, 3, height * block, width * block), blocksize=block)
    x = tensor(g, 2, 2 * block**2, height, width)
    return g("DepthToSpace", x, blocksize=block, mode=maybe(g, "CRD"))


@family(13)
def resize(g: GraphBuilder) -> Any:
    height, width = g.between(2, 20), g.between(2, 40)
    mode = g.pick("nearest", "nearest", "linear", "cubic")
    transform = maybe(g, "asymmetric", "align_corners", "pytorch_half_pixel")
    attributes = {"mode": mode, "coordinate_transformation_mode": transform}
    if mode == "nearest":
        attributes["nearest_mode"] = maybe(g, "floor", "ceil", "round_prefer_ceil")
    x = tensor(g, 1, 2, height, width)
    if g.pick(True, False):
        return g(
            "Resize",
            x,
            None,
            None,
            parameter(g, [1, 2, g.between(2, 30), g.between(2, 50)]),
            **attributes,
        )
    scales = np.float32([1, 1, g.pick(0.6, 1, 2, 1.7), g.pick(1 / 3 + 0.2, 0.5, 2, 3, 2.4)])
    return g("Resize", x, None, scales, **attributes)


def window(g: GraphBuilder, rank: int, dilates: Any = True) -> Any:
    kernel = [g.pick(1, 2, 3, 5, 7) for _ in range(rank)]
    return kernel, {
        "strides": [g.pick(1, 1, 2, 3) for _ in kernel],
        "dilations": [g.pick(1, 1, 2, 4) for _ in kernel] if dilates else None,
        "pads": [g.between(0, size - 1) for size in kernel * 2],
    }


@family()
def convolutions(g: GraphBuilder) -> Any:
    rank, groups, kind = (
        g.between(1, 2),
        g.pick(1, 1, 2, 8),
        g.pick(np.float32, np.float32, np.float16),
    )
    kernel, attributes = window(g, rank)
    inner, outer = g.pick((1, 1), (3, 5), (64, 17), (4, 1))
    x = tensor(g, g.between(1, 2), inner * groups, *[g.pick(9, 26, 40) for _ in kernel], dtype=kind)
    bias = maybe(g, data(g, outer * groups, dtype=kind))
    if g.pick(True, False):
        return g(
            "Conv",
            x,
            data(g, outer * groups, inner, *kernel, dtype=kind),
            bias,
            group=groups,
            **attributes,
        )
    weights = data(g, inner * groups, outer, *kernel, dtype=kind)
    return g("ConvTranspose", x, weights, bias, group=groups, **attributes)


@family(19)
def poolings(g: GraphBuilder) -> Any:
    kernel, attributes = window(g, g.between(1, 2), dilates=False)
    x = tensor(g, 2, g.pick(1, 20), *[g.pick(7, 12, 35) for _ in kernel])
    op = g.pick("MaxPool", "AveragePool", "LpPool", "MaxUnpool")
    if op != "MaxUnpool":
        counts = maybe(g, 1) if op == "AveragePool" else None
        return g(op, x, kernel_shape=kernel, count_include_pad=counts, **attributes)
    pooling = {"kernel_shape": kernel, "strides": kernel}
    return g(op, *g.several("MaxPool", 2, x, **pooling), maybe(g, g("Shape", x)), **pooling)


@family(18)
def folds(g: GraphBuilder) -> Any:
    kernel, attributes = window(g, 2)
    image = [g.pick(25, 30) for _ in kernel]
    pads, steps = (
        attributes["pads"],
        zip(kernel, attributes["dilations"], attributes["strides"], strict=True),
    )
    counts = [
        (image[d] + pads[d] + pads[d + 2] - (k - 1) * a - 1) // s + 1
        for d, (k, a, s) in enumerate(steps)
    ]
    taps = int(np.prod(kernel))
    if g.pick(True, False):
        return g(
            "Col2Im", tensor(g, 2, 3 * taps, int(np.prod(counts))), image, kernel, **attributes
        )
    groups, offset_groups = g.pick(1, 2), g.pick(1, 2)
    offsets, mask = (tensor(g, 2, count * offset_groups * taps, *counts) for count in (2, 1))
    inputs = (
        tensor(g, 2, 4, *image),
        data(g, 6, 4 // groups, *kernel),
        offsets,
        data(g, 6),
        maybe(g, mask),
    )
    return g("DeformConv", *inputs, group=groups, offset_group=offset_groups, **attributes)


@family()
def selection(g: GraphBuilder) -> Any:
    shape = [g.pick(1, 3), g.pick(1, 9, 70, 700), g.pick(1, 2)]
    x = tensor(g, *shape, dtype=g.pick(np.float32, np.float64, np.int32, np.int64))
    op = g.pick("TopK", "TopK", "Unique", "NonZero", "Compress")
    if op == "TopK":
        count = parameter(g, [min(g.pick(1, 5, 40, 700), shape[1])])
        return g.several(op, 2, x, count, axis=1, largest=maybe(g, 0))
    if op == "Unique":
        return g.several(op, 4, x, axis=maybe(g, 1), sorted=maybe(g, 0))
    return g(op, x) if op == "NonZero" else g(op, x, opened(g, g.normal(shape[1]) > 0), axis=1)


@family(18)
def scatters(g: GraphBuilder) -> Any:
    rows, width, kind = g.between(1, 9), g.pick(1, 5, 37), g.pick(np.float32, np.int64)
    x, count = tensor(g, rows, width, dtype=kind), g.between(1, rows)
    places = g.random.permutation(rows)[:count, None] - g.pick(0, rows)
    target, updates = g.pick(x, g("Neg", x)), tensor(g, count, width, dtype=kind)
    op, indices = g.pick(("ScatterND", places), ("ScatterElements", places.repeat(width, 1)))
    first = g(op, target, opened(g, indices), updates, reduction=maybe(g, "add", "mul", "max"))
    return [
        g(op, first, indices, g("Abs", updates), reduction="add"),
        *g.pick([], [first], [g("Abs", target)]),
    ]


@family(16)
def detection(g: GraphBuilder) -> Any:
    count = g.pick(0, 1, 9, 150)
    corners = 12 * g.random.random((2, count, 2), np.float32)
    boxes = (
        np.concatenate([corners, corners + 6 * g.random.random(corners.shape, np.float32)], 2) - 1
    )
    if g.pick(True, False):
        limits = [g.pick(3, 2**63 - 1)], np.float32([g.pick(0, 0.4)]), maybe(g, np.float32([0.2]))
        scores = opened(g, np.round(g.normal(2, 3, count), 1))
        return g(
            "NonMaxSuppression", opened(g, boxes), scores, *limits, center_point_box=maybe(g, 1)
        )
    return g(
        "RoiAlign",
        tensor(g, 2, g.pick(1, 19), 11, 13),
        g.input(boxes[0], 0),
        g.input(g.whole(0, 2, count), 0),
        mode=maybe(g, "max"),
        output_height=3,
        output_width=2,
        sampling_ratio=maybe(g, 2),
        spatial_scale=maybe(g, 0.5),
        coordinate_transformation_mode=maybe(g, "output_half_pixel"),
    )


@family(17)
def signals(g: GraphBuilder) -> Any:
    length, parts = g.pick(1, 8, 15, 600, 1024), g.pick(1, 2)
    if g.pick(True, False):
        frame = g.pick((data(g, length), None), (None, np.int64(length)))
        return g(
            "STFT",
            tensor(g, 2, length + 30, 1),
            parameter(g, g.pick(4, 7)),
            *frame,
            onesided=maybe(g, 0),
        )
    inverse = maybe(g, 1)
    onesided = maybe(g, 1) if parts == 1 and not inverse else None
    size = maybe(g, np.int64(length + 3), np.int64(length // 2 + 1))
    return g("DFT", tensor(g, 3, length, parts), size, inverse=inverse, onesided=onesided)


@family()
def determinants(g: GraphBuilder) -> Any:
    size = g.between(1, 6)
    return g("Det", tensor(g, *shape_of(g, 0, 2), size, size))


@family(14)
def recurrences(g: GraphBuilder) -> Any:
    op, gates, names = g.pick(
        ("RNN", 1, ["Relu"]),
        ("GRU", 3, ["sigmoid", "TANH"]),
        ("LSTM", 4, ["HardSigmoid", "tanh", "Softsign"]),
    )
    direction, hidden = maybe(g, "reverse", "bidirectional"), g.pick(3, 20)
    sides = 2 if direction == "bidirectional" else 1
    weights = [data(g, sides, gates * hidden, size) / 4 for size in (5, hidden)]
    bias = maybe(g, data(g, sides, 2 * gates * hidden))
    attributes = {
        "hidden_size": hidden,
        "direction": direction,
        "activations": maybe(g, names * sides),
    }
    return g.several(op, 2, g.input(data(g, 4, 2, 5), 0, 1), *weights, bias, **attributes)


@family()
def attention(g: GraphBuilder) -> Any:
    queries, keys = g.between(1, 5), g.between(1, 5)
    inputs = [g.input(data(g, 2, length, 12), 0, 1) for length in (queries, keys, keys)]
    past = g.pick([], [None, None, None, data(g, 2, 3, 2, 4), data(g, 2, 3, 2, 4)])
    return g.several(
        "com.microsoft.MultiHeadAttention",
        3 if past else 1,
        *inputs,
        *past,
        num_heads=3,
        unidirectional=maybe(g, 1),
    )


def packed(g: GraphBuilder, kind: Any, *shape: int) -> Any:
    """A tensor of a type that NumPy lacks, with random bits that are no NaN."""
    bits = 4 if kind in (TensorProto.INT4, TensorProto.UINT4) else 8
    raw = g.whole(0, 256, (int(np.prod(shape)) * bits + 7) // 8, dtype=np.uint8)
    raw = raw if bits == 4 else (raw & 0xB7) | 1
    return TensorProto(data_type=kind, dims=shape, raw_data=raw.tobytes())


@family(21)
def packed_types(g: GraphBuilder) -> Any:
    kind = g.pick(
        TensorProto.INT4, TensorProto.UINT4, *range(TensorProto.FLOAT8E4M3FN, TensorProto.UINT4)
    )
    is_integer, rows = kind >= TensorProto.UINT4, g.pick(5, 32)
    if g.pick(True, False):
        zero = packed(g, kind) if is_integer else TensorProto(data_type=kind, raw_data=b"\0")
        scale = np.float32(g.pick(0.25, 2**-8))
        return g(
            "DequantizeLinear",
            g("QuantizeLinear", tensor(g, rows, 7), scale, zero),
            scale,
            g.nodes[-1].input[2],
        )
    block = maybe(g, 16) if is_integer else None
    shape = [-(-rows // block), 7] if block else [7]
    zero = packed(g, kind, *shape) if is_integer else None
    weights = g(
        "DequantizeLinear",
        packed(g, kind, rows, 7),
        data(g, *shape),
        zero,
        axis=0 if block else 1,
        block_size=block,
    )
    return g("MatMul", tensor(g, 3, rows), weights)


@family()
def packed_products(g: GraphBuilder) -> Any:
    depth, columns, block = g.pick(32, 40, 96), g.pick(1, 6, 35), g.pick(16, 32)
    x, blocks = g.input(data(g, 2, 3, depth), 0, 1), -(-depth // block)
    sizes = {"K": depth, "N": columns, "block_size": block}
    if g.pick(True, False):
        codes = g.whole(0, 256, depth * columns // 2, dtype=np.uint8)
        scales = data(g, -(-depth * columns // block))
        return g("com.microsoft.MatMulBnb4", x, codes, scales, quant_type=g.pick(0, 1), **sizes)
    bits = g.pick(4, 4, 8)
    codes = g.whole(0, 256, columns, blocks, block * bits // 8, dtype=np.uint8)
    zeros = maybe(g, g.whole(0, 256, columns, -(-blocks * bits // 8), dtype=np.uint8))
    bias = maybe(g, data(g, columns))
    return g(
        "com.microsoft.MatMulNBits",
        x,
        codes,
        data(g, columns, blocks),
        zeros,
        None,
        bias,
        bits=bits,
        **sizes,
    )


@family(13)
def quantized(g: GraphBuilder) -> Any:
    """The scales are powers of two, so that every sum is exact and rounds alike."""
    kind = g.pick(np.uint8, np.int8)

    def operand(*shape: int) -> Any:
        return (
            opened(g, data(g, *shape, dtype=kind) * kind(5)),
            np.float32(0.125),
            kind(g.between(0, 9)),
        )

    result = np.float32(0.5), kind(3)
    op = g.pick(
        "QGemm", "QLinearConcat", "QLinearWhere", "QLinearConv", "QLinearConv", "QLinearMatMul"
    )
    if op == "QLinearConcat":
        return g("com.microsoft." + op, *result, *operand(2, 3), *operand(2, 19), axis=1)
    if op == "QLinearWhere":
        return g(
            "com.microsoft." + op, g.normal(2, 19) > 0, *operand(2, 19), *operand(2, 19), *result
        )
    depth, columns = g.pick(3, 8, 36), g.pick(1, 21)

    def weights(*shape: int) -> Any:
        return data(g, *shape, dtype=np.int8), np.float32(0.25), np.int8(g.pick(0, 0, 2))

    if op == "QLinearMatMul":
        return g(op, *operand(2, 7, depth), *weights(depth, columns), *result)
    if op == "QGemm":
        flipped, bias = g.pick(0, 1), maybe(g, data(g, columns, dtype=np.int32))
        right = weights(*[depth, columns][:: -1 if flipped else 1])
        return g(
            "com.microsoft.QGemm",
            *operand(5, depth),
            *right,
            bias,
            *g.pick((), result),
            transB=flipped,
        )
    kernel, attributes = window(g, 2)
    groups = g.pick(1, depth)
    count = columns if groups == 1 else depth
    inputs = *operand(1, depth, 26, 27), *weights(count, depth // groups, *kernel), *result
    return g(op, *inputs, data(g, count, dtype=np.int32), group=groups, **attributes)


def forest(g: GraphBuilder, kind: Any, targets: Any, signed: Any) -> Any:
    """The attributes of a few random trees over five features."""
    nodes: list[list[Any]] = []
    votes: list[Any] = []

    def grow(tree: Any, depth: Any) -> Any:
        number = sum(node[0] == tree for node in nodes)
        node = [tree, number, 0, "LEAF", 0.0, 0, 0, 0]
        nodes.append(node)
        if depth == 0 or (depth < 4 and g.between(0, 3) == 0):
            votes.extend(
                (tree, number, each, g.random.random() / 5 - 0.1 * signed) for each in targets
            )
        else:
            mode = "BRANCH_" + g.pick("LEQ", "LT", "GTE", "GT", "EQ", "NEQ")
            node[2:] = (
                g.between(0, 4),
                mode,
                float(g.between(-1, 1)),
                grow(tree, depth - 1),
                grow(tree, depth - 1),
                g.pick(0, 1),
            )
        return number

    for tree in range(g.pick(1, 9)):
        grow(tree, g.pick(0, 4, 4) if tree > 0 else 4)
    names = (
        "treeids nodeids featureids modes values truenodeids falsenodeids missing_value_tracks_true"
    )
    attributes = {
        f"nodes_{name}": list(x)
        for name, x in zip(names.split(), zip(*nodes, strict=True), strict=True)
    }
    columns = zip(("treeids", "nodeids", "ids", "weights"), zip(*votes, strict=True), strict=True)
    return attributes | {f"{kind}_{name}": list(x) for name, x in columns}


@family()
def trees(g: GraphBuilder) -> Any:
    samples = np.round(g.normal(g.pick(1, 20, 70, 150), 5))
    samples[g.normal(*samples.shape) > g.pick(1.3, 2.8)] = np.nan
    x, count = g.input(samples, 0), g.between(1, 3)
    base = maybe(g, data(g, count).tolist())
    if g.pick(True, False):
        return g(
            "ai.onnx.ml.TreeEnsembleRegressor",
            x,
            n_targets=count,
            base_values=base,
            aggregate_function=maybe(g, "AVERAGE", "MIN", "MAX"),
            post_transform=maybe(g, "LOGISTIC", "SOFTMAX") if count > 1 else None,
            **forest(g, "target", range(count), True),
        )
    # A classifier of two classes votes for one of them, as the converters write it.
    count = g.pick(1, 3, 4)
    transform = maybe(g, "LOGISTIC", *["SOFTMAX", "SOFTMAX_ZERO"] * (count > 1))
    return g.several(
        "ai.onnx.ml.TreeEnsembleClassifier",
        2,
        x,
        classlabels_int64s=[7, 3, 5, 9][: max(count, 2)],
        base_values=maybe(g, data(g, count).tolist()),
        post_transform=transform,
        **forest(g, "class", range(count), transform is not None),
    )


@family()
def linear_models(g: GraphBuilder) -> Any:
    x, count = g.input(g.normal(g.pick(1, 20), 4), 0), g.between(2, 4)
    labels, op = (
        [7, 3, 5, 9][:count],
        g.pick("LinearClassifier", "LinearRegressor", "SVMRegressor", "SVMClassifier"),
    )

    def numbers(size: Any) -> Any:
        return g.normal(size).tolist()

    if op.startswith("Linear"):
        rows = g.pick(1, 2) if count == 2 else count
        own = {"classlabels_ints": labels} if op == "LinearClassifier" else {"targets": rows}
        transform = maybe(g, "LOGISTIC", "SOFTMAX") if rows > 1 else None
        learned = {"coefficients": numbers(4 * rows), "intercepts": numbers(rows)}
        return g.several(
            "ai.onnx.ml." + op,
            1 + (op == "LinearClassifier"),
            x,
            post_transform=transform,
            **own,
            **learned,
        )
    kernel = {
        "kernel_type": g.pick("LINEAR", "POLY", "RBF", "SIGMOID"),
        "kernel_params": [0.3, 0.5, 2.0],
    }
    vectors = {"support_vectors": numbers(4 * 3 * count), **kernel}
    if op == "SVMRegressor":
        return g(
            "ai.onnx.ml." + op,
            x,
            n_supports=3 * count,
            coefficients=numbers(3 * count),
            rho=[0.5],
            one_class=maybe(g, 1),
            **vectors,
        )
    pairs = count * (count - 1) // 2
    sigmoids = g.pick({}, {"prob_a": numbers(pairs), "prob_b": numbers(pairs)})
    learned = {
        "coefficients": numbers(3 * count * (count - 1)),
        "rho": numbers(pairs),
        **sigmoids,
        **vectors,
    }
    return g.several(
        "ai.onnx.ml." + op, 2, x, classlabels_ints=labels, vectors_per_class=[3] * count, **learned
    )


@family()
def features(g: GraphBuilder) -> Any:
    real = np.round(2 * g.normal(g.pick(1, 6), 3))
    op, x, attributes = g.pick(
        ("Scaler", real, {"offset": [1.0, 2.0, 3.0], "scale": [0.5, 2.0, 3.0]}),
        (
            "Imputer",
            np.where(real > 1, np.nan, real),
            {
                "imputed_value_floats": g.pick([9.0], [7.0, 8.0, 9.0]),
                "replaced_value_float": g.pick(np.nan, 0.0),
            },
        ),
        ("Normalizer", real, {"norm": g.pick("MAX", "L1", "L2")}),
        ("Binarizer", real, {"threshold": maybe(g, 1.0)}),
        ("FeatureVectorizer", real, {"inputdimensions": [g.pick(2, 3, 5)]}),
        ("OneHotEncoder", real.astype(np.int64), {"cats_int64s": [2, -1, 0]}),
        (
            "LabelEncoder",
            real.astype(np.int64),
            {
                "keys_int64s": [2, -1, 0],
                "values_floats": [0.5, 4.0, 6.0],
                "default_float": maybe(g, 3.0),
            },
        ),
    )
    return g("ai.onnx.ml." + op, g.input(x, 0), **attributes)


@family(13)
def functions(g: GraphBuilder) -> Any:
    """A function with a default, called directly or by another that passes the attribute on."""

    def node(op: Any, name: str, parameter: Any, **others: Any) -> Any:
        made = helper.make_node(op, ["x"], ["y"], **others)
        made.attribute.add(name=name, ref_attr_name=parameter, type=AttributeProto.FLOAT)
        return made

    def define(name: str, body: Any, parameter: Any) -> Any:
        default = maybe(g, 0.5, 3.0)
        defaults = [helper.make_attribute(parameter, default)] if default else []
        opsets = [helper.make_opsetid("", g.opset), helper.make_opsetid("own", 1)]
        g.functions.append(
            helper.make_function(
                "own", name, ["x"], ["y"], [body], opsets, [] if default else [parameter], defaults
            )
        )

    g.other_opsets["own"] = 1
    define("Inner", node(g.pick("LeakyRelu", "Elu", "HardSigmoid"), "alpha", "a"), "a")
    define("Outer", node("Inner", "a", "b", domain="own"), "b")
    first = g("own.Inner", tensor(g, 3, 5), a=maybe(g, 0.25))
    return g("own.Outer", first, b=maybe(g, 2.0))


def port(name: str, kind: Any, shape: Any = None) -> Any:
    return helper.make_tensor_value_info(name, kind, shape)


@family(13)
def branches(g: GraphBuilder) -> Any:
    """Branches that differ in rank, in shape, or in whether they can work at all."""
    x, bodies = g.input(g.normal(3, g.pick(1, 2)), 0, 1), []
    condition = g("Equal", g("Gather", g("Shape", x), np.int64(1)), np.int64(1))
    for op, *rest in g.pick(
        [("Squeeze", [1]), ("Identity",)],
        [("Reshape", [3]), ("Reshape", [2, 3])],
        [("Neg",), ("Tile", [2, 1])],
    ):
        first = len(g.nodes)
        bodies.append(g.take_graph(first, [], [port(g(op, x, *rest), TensorProto.FLOAT)]))
    y = g("If", condition, then_branch=bodies[0], else_branch=bodies[1])
    return g(g.pick("Softmax", "Shape", "Transpose"), y)


@family(17)
def sequences(g: GraphBuilder) -> Any:
    x, axis = g.input(g.normal(4, 6), 0, 1), g.pick(0, 1)
    start = g.pick(
        lambda: g("SequenceEmpty"),
        lambda: g("SequenceConstruct", x),
        lambda: g("SplitToSequence", x, np.int64(4), axis=axis),
    )()
    first, (counter, going, items) = len(g.nodes), (g.name() for _ in range(3))
    item = g("Mul", x, g("Cast", counter, to=TensorProto.FLOAT))
    if g.pick(True, False):
        item = g("Slice", item, [0], g("Unsqueeze", g("Add", counter, np.int64(1)), [0]), [axis])
    grown = g("SequenceInsert", items, item, maybe(g, np.int64(0)))
    listed = [
        helper.make_tensor_sequence_value_info(name, TensorProto.FLOAT, None)
        for name in (items, grown)
    ]
    inputs = [port(counter, TensorProto.INT64, []), port(going, TensorProto.BOOL, []), listed[0]]
    body = g.take_graph(
        first, inputs, [port(g("Identity", going), TensorProto.BOOL, []), listed[1]]
    )
    result = g("Loop", parameter(g, g.between(2, 4)), np.True_, start, body=body)
    if g.pick(True, False):
        result = g("SequenceErase", result, maybe(g, np.int64(-2)))
    joined = g("ConcatFromSequence", result, axis=axis, new_axis=maybe(g, 0, 1))
    return [
        joined,
        g("SequenceLength", result),
        g("SequenceAt", result, parameter(g, g.pick(0, -1))),
    ]


def shuffled(model: Any, random: Any) -> Any:
    """Returns a copy of the model whose nodes are in a random order."""
    copy = onnx.ModelProto()
    copy.CopyFrom(model)
    del copy.graph.node[:]
    copy.graph.node.extend(model.graph.node[i] for i in random.permutation(len(model.graph.node)))
    return copy
