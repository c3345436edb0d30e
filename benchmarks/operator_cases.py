"""Operators and small graphs, each drawn in the sizes that real models give it."""

from collections.abc import Callable
from typing import Any

import numpy as np
from onnx import TensorProto

from graph_builder import GraphBuilder

Family = Callable[[GraphBuilder], Any]
FAMILIES: dict[str, Family] = {}


def family(draw: Family) -> Family:
    FAMILIES[draw.__name__] = draw
    return draw


def image(g: GraphBuilder, dtype: Any = np.float32) -> tuple[str, int, int, int]:
    """Returns an input, with its channels, height and width."""
    channels, side = g.pick((3, 320), (16, 160), (32, 112), (64, 75), (128, 40), (256, 20))
    width = side * g.pick(2, 3) // 2
    return g.input(g.normal(1, channels, side, width, dtype=dtype), 2, 3), channels, side, width


def tokens(g: GraphBuilder, dtype: Any = np.float32) -> tuple[str, int, int, int]:
    """Returns an input, with its batch, length and width."""
    batch, length = g.pick((1, 77), (1, 512), (8, 128), (2, 197))
    width = g.pick(256, 384, 768)
    return g.input(g.normal(batch, length, width, dtype=dtype), 0, 1), batch, length, width


def signal(g: GraphBuilder) -> tuple[str, int]:
    """Returns an input, with its channels."""
    channels, length = g.pick((32, 16000), (128, 3000), (512, 600))
    return g.input(g.normal(1, channels, length), 2), channels


def filters(g: GraphBuilder, *shape: int, dtype: Any = np.float32) -> np.ndarray:
    return np.asarray(g.normal(*shape) / np.sqrt(np.prod(shape[1:])), dtype)


@family
def unary(g: GraphBuilder) -> Any:
    curves = "Sin Cos Tan Atan Sinh Asinh Erf Exp Sigmoid Softplus Mish Gelu Elu Round HardSwish"
    return g(g.pick(*curves.split()), tokens(g)[0])


@family
def power(g: GraphBuilder) -> Any:
    return g("Pow", g("Abs", tokens(g)[0]), np.float32(g.pick(0.5, 1.5, 3, -0.75)))


@family
def cast(g: GraphBuilder) -> Any:
    kind = g.pick(TensorProto.INT32, TensorProto.INT64, TensorProto.FLOAT16, TensorProto.BOOL)
    return g("Cast", tokens(g)[0], to=kind)


@family
def integer_arithmetic(g: GraphBuilder) -> Any:
    x = g.input(g.whole(0, 10**6, 300, 1000, dtype=(kind := g.pick(np.int32, np.int64))), 0)
    return g(g.pick("Mod", "Div", "Mul"), x, kind(91))


@family
def masked(g: GraphBuilder) -> Any:
    scores = g.input(g.normal(2, 12, 128, 128), 0, 2, 3)
    mask = g.input(g.normal(2, 1, 1, 128) > 0, 0, 3)
    return g("Softmax", g("Where", mask, scores, np.float32(-1e4)))


@family
def reduce(g: GraphBuilder) -> Any:
    op = g.pick("ReduceSum", "ReduceMean", "ReduceMax", "ReduceL2", "ReduceLogSumExp")
    return g(op, image(g)[0], g.pick([1], [2, 3], [3], [2], [0, 1, 2, 3]))


@family
def arg_extreme(g: GraphBuilder) -> Any:
    return g("ArgMax", g.pick(image, tokens)(g)[0], axis=g.pick(1, -1))


@family
def softmax(g: GraphBuilder) -> Any:
    return g(g.pick("Softmax", "LogSoftmax"), g.pick(image, tokens)(g)[0], axis=g.pick(1, -1))


@family
def normalization(g: GraphBuilder) -> Any:
    x, channels, *_ = image(g)
    scale, bias = g.normal(channels), g.normal(channels)
    if channels % 8 or g.pick(True, False):
        return g("InstanceNormalization", x, scale, bias)
    return g("GroupNormalization", x, scale, bias, num_groups=8)


@family
def exported_group_norm(g: GraphBuilder) -> Any:
    x = g("Conv", g.input(g.normal(1, 64, 48, 48), 0, 2, 3), filters(g, 64, 64, 1, 1))
    ones = np.ones(32, np.float32)
    groups = g("InstanceNormalization", g("Reshape", x, [0, 32, -1]), ones, ones)
    y = g("Mul", g("Reshape", groups, g("Shape", x)), g.normal(64, 1, 1))
    return g("Conv", g("Mul", y, g("Sigmoid", y)), filters(g, 16, 64, 1, 1))


@family
def transpose(g: GraphBuilder) -> Any:
    x = image(g, g.pick(np.float32, np.float32, np.float16, np.uint8))[0]
    return g("Transpose", x, perm=g.pick([0, 2, 3, 1], [0, 1, 3, 2], [0, 3, 1, 2], [0, 2, 1, 3]))


@family
def channel_shuffle(g: GraphBuilder) -> Any:
    x = g("Conv", g.input(g.normal(1, 116, 28, 28), 0), filters(g, 116, 116, 1, 1))
    swapped = g("Transpose", g("Reshape", x, [0, 2, 58, 28, 28]), perm=[0, 2, 1, 3, 4])
    return g("Conv", g("Reshape", swapped, [0, 116, 28, 28]), filters(g, 58, 116, 1, 1))


@family
def concat(g: GraphBuilder) -> Any:
    x = g.pick(image, tokens)(g)[0]
    return g("Concat", *[x] * g.pick(2, 3, 6), axis=g.pick(1, -1))


@family
def slices(g: GraphBuilder) -> Any:
    start, end, step = g.pick((0, 10**9, 2), (1, -1, 1), (-1, -(10**9), -1), (2, 10**9, 3))
    return g("Slice", image(g)[0], [start] * 2, [end] * 2, [2, 3], [step] * 2)


@family
def pad(g: GraphBuilder) -> Any:
    pads = [0, 0, *[g.pick(1, 3)] * 2] * 2
    return g("Pad", image(g)[0], pads, mode=g.pick("constant", "reflect", "edge"))


@family
def tile(g: GraphBuilder) -> Any:
    return g("Tile", image(g)[0], g.pick([1, 1, 2, 2], [1, 3, 1, 1], [1, 1, 1, 3]))


@family
def pixel_shuffle(g: GraphBuilder) -> Any:
    block = g.pick(2, 3, 4)
    if g.pick(True, False):
        x = g.input(g.normal(1, 8, 96 * block, 96 * block), 2, 3)
        return g("SpaceToDepth", x, blocksize=block)
    x = g.input(g.normal(1, 8 * block**2, 96, 96), 2, 3)
    return g("DepthToSpace", x, blocksize=block, mode=g.pick("CRD", "DCR"))


@family
def resize(g: GraphBuilder) -> Any:
    scales = np.float32([1, 1, *[g.pick(0.5, 1.7, 2, 2, 4)] * 2])
    return g("Resize", image(g)[0], None, scales, mode=g.pick("nearest", "linear", "cubic"))


@family
def grid_sample(g: GraphBuilder) -> Any:
    x, _, height, width = image(g)
    return g("GridSample", x, g.input(np.tanh(g.normal(1, height, width, 2)), 1, 2))


@family
def pool(g: GraphBuilder) -> Any:
    size, stride = g.pick((2, 2), (3, 2), (3, 1), (5, 1), (9, 1), (13, 1), (8, 8))
    window = {
        "kernel_shape": [size] * 2,
        "strides": [stride] * 2,
        "pads": [size // 2 * (size % 2)] * 4,
    }
    return g(g.pick("MaxPool", "AveragePool"), image(g)[0], **window)


@family
def convolution(g: GraphBuilder) -> Any:
    x, channels, *_ = image(g)
    size, stride, dilation = g.pick((1, 1, 1), (3, 1, 1), (3, 2, 1), (3, 1, 6), (7, 2, 1))
    groups = g.pick(1, 1, channels, 4 if channels % 4 == 0 else 1)
    outputs = channels if groups > 1 else g.pick(1, 3, 21, 64)
    return g(
        "Conv",
        x,
        filters(g, outputs, channels // groups, size, size),
        group=groups,
        strides=[stride] * 2,
        dilations=[dilation] * 2,
        pads=[size // 2 * dilation] * 4,
    )


@family
def convolution_1d(g: GraphBuilder) -> Any:
    x, channels = signal(g)
    size, dilation, groups = g.pick(3, 7, 31), g.pick(1, 3, 9), g.pick(1, channels)
    weights = filters(g, channels if groups > 1 else 64, channels // groups, size)
    return g(
        "Conv", x, weights, group=groups, dilations=[dilation], pads=[size // 2 * dilation] * 2
    )


@family
def transposed_convolution(g: GraphBuilder) -> Any:
    if g.pick(True, False):
        x, channels = signal(g)
        size, stride = g.pick((16, 8), (7, 3), (4, 2))
        return g("ConvTranspose", x, filters(g, channels, g.pick(1, 32), size), strides=[stride])
    x, channels, *_ = image(g)
    weights = filters(g, channels, g.pick(3, 32), *[g.pick(2, 3, 4)] * 2)
    return g("ConvTranspose", x, weights, strides=[2, 2])


@family
def matmul(g: GraphBuilder) -> Any:
    x, _, _, width = tokens(g, kind := g.pick(np.float32, np.float32, np.float16, np.float64))
    return g("MatMul", x, filters(g, width, g.pick(1, 2, 10, 384), dtype=kind))


@family
def attention(g: GraphBuilder) -> Any:
    queries, keys, size = g.pick((1, 1500, 64), (256, 256, 32), (1024, 77, 40), (49, 49, 32))
    query, key, value = (g.input(g.normal(1, 8, n, size), 0, 2) for n in (queries, keys, keys))
    scores = g("MatMul", query, g("Transpose", key, perm=[0, 1, 3, 2]))
    return g("MatMul", g("Softmax", scores), value)


@family
def quantized_matmul(g: GraphBuilder) -> Any:
    x, _, _, width = tokens(g)
    data, scale, zero = g.several("DynamicQuantizeLinear", 3, x)
    sums = g("MatMulInteger", data, g.whole(-64, 64, width, 512, dtype=np.int8), zero)
    return g("Mul", g("Cast", sums, to=TensorProto.FLOAT), scale)


@family
def recurrent(g: GraphBuilder) -> Any:
    op, gates = g.pick(("LSTM", 4), ("GRU", 3))
    hidden, batch = g.pick(64, 256), g.pick(1, 8)
    x = g.input(g.normal(100, batch, 80), 0, 1)
    weights = (filters(g, 1, gates * hidden, size) for size in (80, hidden))
    return g(op, x, *weights, hidden_size=hidden)


@family
def gather(g: GraphBuilder) -> Any:
    x, batch, length, width = tokens(g)
    if g.pick(True, False):
        indices = g.input(g.whole(0, width, batch, length, 32), 0, 1)
        return g("GatherElements", x, indices, axis=2)
    axis = g.pick(1, 2)
    return g("Gather", x, g.input(g.whole(0, (length, width)[axis - 1], 200), 0), axis=axis)


@family
def scatter(g: GraphBuilder) -> Any:
    rows, count, width = 2000, g.pick(1, 300, 8000), g.pick(16, 256)
    data, updates = g.input(g.normal(rows, width), 0), g.input(g.normal(count, width), 0)
    if g.pick(True, False):
        indices = g.input(g.whole(0, rows, count, 1), 0)
        return g("ScatterND", data, indices, updates, reduction="add")
    indices = g.input(g.whole(0, rows, count, 1).repeat(width, 1), 0)
    return g("ScatterElements", data, indices, updates, reduction="add")


@family
def cumulative_sum(g: GraphBuilder) -> Any:
    return g("CumSum", tokens(g)[0], np.int64(g.pick(1, 2)))


@family
def top_k(g: GraphBuilder) -> Any:
    rows, length, count = g.pick((1, 150000, 50), (4096, 8, 2), (64, 1000, 5), (4, 3000, 3000))
    return g.several("TopK", 2, g.input(g.normal(rows, length), 0, 1), [count])


@family
def selection(g: GraphBuilder) -> Any:
    x = g.input(np.maximum(g.normal(300, 1000), limit := g.pick(0, 2)) - limit, 0, 1)
    return g(g.pick("NonZero", "Unique"), g("Ceil", x))


@family
def suppression(g: GraphBuilder) -> Any:
    count, classes = g.pick((8400, 80), (1000, 1), (3000, 4))
    corners = 600 * g.random.random((1, count, 2), np.float32)
    boxes = np.concatenate([corners, corners + 60], 2)
    scores = g.random.random((1, classes, count), np.float32) ** (4 * classes)
    inputs = g.input(boxes, 1), g.input(scores, 2)
    return g("NonMaxSuppression", *inputs, [300], np.float32([0.5]), np.float32([0.25]))


@family
def roi_align(g: GraphBuilder) -> Any:
    corners = 20 * g.random.random((100, 2), np.float32)
    regions = g.input(np.concatenate([corners, corners * 1.5 + 5], 1), 0)
    x, batches = g.input(g.normal(1, 256, 40, 40), 2, 3), g.input(np.zeros(100, np.int64), 0)
    sizes = {"output_height": 7, "output_width": 7, "sampling_ratio": g.pick(0, 2)}
    return g("RoiAlign", x, regions, batches, **sizes)


@family
def fourier(g: GraphBuilder) -> Any:
    length = g.pick(256, 400, 1024)
    x = g.input(g.normal(1, 48000, 1), 1)
    return g("STFT", x, np.int64(160), np.hanning(length).astype(np.float32))


@family
def triangle_and_one_hot(g: GraphBuilder) -> Any:
    if g.pick(True, False):
        return g("Trilu", g.input(g.normal(4, 400, 400), 1, 2))
    return g("OneHot", g.input(g.whole(0, 257, 2048), 0), np.int64(257), np.float32([0, 1]))
