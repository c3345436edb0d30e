"""Operators against ONNX Runtime on random data, in the forms that ONNX's node tests leave out.

Each case is compiled twice: with fixed shapes, and with the dimensions in `open_axes` left open.
"""

import itertools

import numpy as np
import onnx
import onnxruntime
import pytest

from kiln_python import Session, compile_models, relative_error

RANDOM = np.random.default_rng(0)
CASES = {}


def normal(*shape):
    return RANDOM.standard_normal(shape).astype(np.float32)


def whole(low, high, *shape, dtype=np.int64):
    return RANDOM.integers(low, high, shape).astype(dtype)


def floats(*values):
    return np.array(values, np.float32)


def case(op, data, *constants, outputs=1, opset=21, open_axes=(0,), **attributes):
    """`data` are the model's inputs, and `constants` its initializers; None is an absent one."""
    data = data if isinstance(data, list) else [data]
    names = ["" if x is None else f"x{i}" for i, x in enumerate([*data, *constants])]
    results = [f"y{i}" for i in range(outputs)] if isinstance(outputs, int) else outputs
    domain, _, name = op.rpartition(".")
    node = onnx.helper.make_node(name, names, results, domain=domain, **attributes)
    inputs = {key: x for key, x in zip(names, data, strict=False) if key}
    weights = [
        onnx.numpy_helper.from_array(np.asarray(x), key)
        for key, x in zip(names[len(data) :], constants, strict=True)
        if key
    ]

    def model(axes):
        ports = [
            onnx.helper.make_tensor_value_info(
                key,
                onnx.helper.np_dtype_to_tensor_dtype(x.dtype),
                [None if key == "x0" and d in axes else size for d, size in enumerate(x.shape)],
            )
            for key, x in inputs.items()
        ]
        returned = [onnx.ValueInfoProto(name=key) for key in results if key]
        graph = onnx.helper.make_graph([node], "case", ports, returned, weights)
        opsets = [onnx.helper.make_opsetid("", opset), onnx.helper.make_opsetid("com.microsoft", 1)]
        return onnx.helper.make_model(graph, ir_version=10, opset_imports=opsets)

    CASES[f"{op}-{len(CASES)}"] = (model(()), model(open_axes), inputs)


IMAGE = (0, 2, 3)
for group, stride, dilation in itertools.product((1, 2), (1, 2, 3), (1, 2)):
    window = {
        "group": group,
        "strides": [stride, 2],
        "dilations": [dilation, 1],
        "pads": [1, 0, 2, 1],
    }
    case(
        "ConvTranspose",
        normal(2, 6, 5, 7),
        normal(6, 9, 3, 4),
        normal(9 * group),
        output_padding=[0, 1],
        open_axes=IMAGE,
        **window,
    )
    case(
        "Conv",
        normal(2, 18, 9, 11),
        normal(20, 18 // group, 3, 2),
        normal(20),
        open_axes=IMAGE,
        **window,
    )
for auto_pad in ("SAME_UPPER", "SAME_LOWER", "VALID"):
    window = {"auto_pad": auto_pad, "strides": [2, 3], "open_axes": IMAGE}
    case("ConvTranspose", normal(1, 3, 4, 5), normal(3, 17, 5, 4), **window)
    case("Conv", normal(1, 17, 8, 9), normal(17, 1, 3, 4), group=17, **window)
    case("AveragePool", normal(1, 3, 8, 10), kernel_shape=[3, 4], **window)
    case("MaxPool", normal(2, 3, 8, 10), kernel_shape=[3, 4], outputs=2, **window)

for mode, transform in itertools.product(
    ("nearest", "linear", "cubic"),
    ("half_pixel", "pytorch_half_pixel", "asymmetric", "align_corners"),
):
    how = {"mode": mode, "coordinate_transformation_mode": transform, "open_axes": IMAGE}
    case("Resize", normal(2, 3, 8, 6), None, floats(1, 1, 2, 1.5), **how)
    case("Resize", normal(2, 3, 7, 11), None, None, np.array([2, 3, 16, 4]), **how)
for mode in ("nearest", "linear"):
    case("Resize", normal(1, 2, 8, 6), floats(1, 1, 2, 0.5), mode=mode, opset=10, open_axes=IMAGE)
    case("Upsample", normal(1, 2, 3, 5), scales=[1.0, 1.0, 2.0, 3.0], mode=mode, opset=7)
    for padding, corners in itertools.product(("zeros", "border", "reflection"), (0, 1)):
        case(
            "GridSample",
            [normal(2, 3, 5, 6), normal(2, 4, 7, 2)],
            mode=mode,
            padding_mode=padding,
            align_corners=corners,
            open_axes=IMAGE,
        )

for (op, gates), direction in itertools.product(
    (("RNN", 1), ("GRU", 3), ("LSTM", 4)), ("forward", "reverse", "bidirectional")
):
    ways = 2 if direction == "bidirectional" else 1
    given = [
        normal(ways, gates * 9, 5) / 2,
        normal(ways, gates * 9, 9) / 3,
        normal(ways, gates * 18),
    ]
    cell = {
        "direction": direction,
        "hidden_size": 9,
        "open_axes": (0, 1),
        "outputs": 3 if op == "LSTM" else 2,
    }
    case(op, normal(7, 3, 5), *given, **cell)
    given += [np.array([7, 2, 5], np.int32), normal(ways, 3, 9)]
    given += [normal(ways, 3, 9), normal(ways, 27)] if op == "LSTM" else []
    case(op, normal(7, 3, 5), *given, **cell, **({"linear_before_reset": 1} if op == "GRU" else {}))

for equation, shapes in {
    "bhqd,bhkd->bhqk": [(2, 3, 5, 17), (2, 3, 19, 17)],
    "...ij,...jk": [(2, 1, 3, 4), (1, 5, 4, 6)],
    "ij,jk,kl->li": [(3, 4), (4, 5), (5, 6)],
    "iij->j": [(4, 4, 3)],
    "i,j": [(5,), (7,)],
}.items():
    case("Einsum", [normal(*shape) for shape in shapes], equation=equation)

for axis, largest in itertools.product((0, -1), (0, 1)):
    case(
        "TopK",
        normal(37, 130),
        np.array([11]),
        axis=axis,
        largest=largest,
        outputs=2,
        open_axes=(0, 1),
    )
    case(
        "CumSum",
        normal(5, 19),
        np.array(axis),
        exclusive=largest,
        reverse=1 + axis,
        open_axes=(0, 1),
    )
    case("Unique", whole(0, 9, 30), sorted=largest, outputs=4)
case("NonZero", whole(0, 2, 3, 5, 7), open_axes=(0, 1, 2))
case("NonZero", whole(0, 1, 3, 5))
for centre in (0, 1):
    boxes = np.abs(normal(2, 60, 4)) + centre
    case(
        "NonMaxSuppression",
        [boxes, normal(2, 3, 60)],
        np.array([12]),
        floats(0.3),
        floats(0.1),
        center_point_box=centre,
        open_axes=(0, 1),
    )
for start, end, step in [(-3, 2**62, 1), (5, -(2**62), -2), (-100, -1, 3), (4, 2, 1), (100, 0, -1)]:
    case("Slice", normal(9, 4), *(np.array([x]) for x in (start, end, 0, step)))
    case(
        "Slice", [normal(9, 4), np.array([start]), np.array([end])], np.array([0]), np.array([step])
    )

BYTES = {"dtype": np.uint8}
SIGNED = {"dtype": np.int8}
QUANTIZED = [np.float32(0.05), np.uint8(120)]
case("DynamicQuantizeLinear", normal(5, 33), outputs=3)
case(
    "MatMulInteger",
    whole(0, 256, 2, 7, 33, **BYTES),
    whole(-60, 60, 33, 21, **SIGNED),
    np.uint8(7),
    whole(-5, 5, 21, **SIGNED),
)
case(
    "QLinearConv",
    whole(0, 256, 1, 4, 6, 6, **BYTES),
    np.float32(0.125),
    np.uint8(120),
    whole(-60, 60, 5, 4, 3, 3, **SIGNED),
    floats(*2.0 ** -np.arange(4, 9)),
    np.zeros(5, np.int8),
    np.float32(4),
    np.uint8(99),
    whole(-900, 900, 5, dtype=np.int32),
    pads=[1] * 4,
)
case(
    "com.microsoft.QLinearAdd",
    whole(0, 256, 3, 9, **BYTES),
    *QUANTIZED,
    whole(0, 256, 9, **BYTES),
    *QUANTIZED,
    *QUANTIZED,
)
case(
    "com.microsoft.QLinearSigmoid",
    whole(0, 256, 3, 9, **BYTES),
    *QUANTIZED,
    np.float32(1 / 256),
    np.uint8(0),
)
case(
    "com.microsoft.QLinearMul",
    whole(0, 256, 3, 9, **BYTES),
    *QUANTIZED,
    whole(0, 256, 9, **BYTES),
    *QUANTIZED,
    np.float32(0.317),
    np.uint8(100),
)
case(
    "com.microsoft.QLinearLeakyRelu",
    whole(0, 256, 3, 9, **BYTES),
    *QUANTIZED,
    *QUANTIZED,
    alpha=0.23,
)
case(
    "com.microsoft.QLinearGlobalAveragePool",
    whole(0, 256, 2, 3, 5, 5, **BYTES),
    *QUANTIZED,
    *QUANTIZED,
)
case(
    "com.microsoft.QLinearAveragePool",
    whole(0, 256, 2, 3, 5, 5, **BYTES),
    *QUANTIZED,
    *QUANTIZED,
    kernel_shape=[3, 3],
)
case(
    "com.microsoft.DynamicQuantizeMatMul",
    normal(2, 5, 16),
    whole(-60, 60, 16, 9, **SIGNED),
    normal(9),
    None,
    normal(9),
)
case(
    "com.microsoft.MatMulIntegerToFloat",
    whole(0, 256, 5, 16, **BYTES),
    whole(-60, 60, 16, 9, **SIGNED),
    floats(0.1),
    normal(9),
    np.uint8(3),
    None,
    normal(9),
)

TOKENS = {"open_axes": (0, 1)}
for op in ("Gelu", "FastGelu", "QuickGelu"):
    case(f"com.microsoft.{op}", normal(2, 5, 24) * 3)
for op in ("BiasGelu", "FastGelu"):
    case(f"com.microsoft.{op}", normal(2, 5, 24), normal(24))
case("com.microsoft.FusedMatMul", [normal(2, 7, 5), normal(2, 9, 7)], transA=1, transB=1, alpha=0.3)
case("com.microsoft.FusedMatMul", [normal(5, 2, 7), normal(7, 2, 9)], transBatchA=1, transBatchB=1)
case(
    "com.microsoft.SkipLayerNormalization",
    [normal(2, 5, 24), normal(2, 5, 24)],
    normal(24),
    normal(24),
    normal(24),
    outputs=["y", "", "", "sum"],
    **TOKENS,
)
case(
    "com.microsoft.SkipSimplifiedLayerNormalization",
    [normal(2, 5, 24), normal(2, 5, 24)],
    normal(24),
    epsilon=0.01,
    **TOKENS,
)
case("SimplifiedLayerNormalization", normal(2, 5, 24), normal(24), epsilon=0.01, **TOKENS)
INT32 = {"dtype": np.int32}
PADDING = np.array([[1, 1, 1, 0, 0], [1, 1, 1, 1, 1]], np.int32)
case(
    "com.microsoft.EmbedLayerNormalization",
    [whole(0, 50, 2, 5, **INT32), whole(0, 2, 2, 5, **INT32)],
    normal(50, 24),
    normal(9, 24),
    normal(2, 24),
    normal(24),
    normal(24),
    PADDING,
    outputs=2,
    **TOKENS,
)
for mask, causal in itertools.product(
    (None, np.array([3, 5], np.int32), np.array([4, 5, 0, 0], np.int32), PADDING), (0, 1)
):
    case(
        "com.microsoft.Attention",
        normal(2, 5, 24),
        normal(24, 72) / 4,
        normal(72),
        mask,
        num_heads=3,
        unidirectional=causal,
        **TOKENS,
    )
case(
    "com.microsoft.Attention",
    normal(2, 5, 24),
    normal(24, 72) / 4,
    normal(72),
    None,
    normal(2, 2, 3, 4, 8),
    num_heads=3,
    unidirectional=1,
    outputs=2,
    **TOKENS,
)
case(
    "com.microsoft.Attention",
    normal(2, 5, 24),
    normal(24, 36) / 4,
    normal(36),
    None,
    None,
    normal(1, 3, 5, 5),
    num_heads=3,
    qkv_hidden_sizes=[9, 9, 18],
    scale=0.2,
)
case(
    "com.microsoft.MultiHeadAttention",
    [normal(2, 4, 24), normal(2, 5, 24), normal(2, 5, 24)],
    normal(72),
    PADDING,
    num_heads=3,
    **TOKENS,
)
case(
    "com.microsoft.MultiHeadAttention",
    [normal(2, 4, 24) for _ in "qkv"],
    None,
    None,
    None,
    normal(2, 3, 6, 8),
    normal(2, 3, 6, 8),
    num_heads=3,
    unidirectional=1,
    outputs=3,
)
for interleaved, positions in itertools.product((0, 1), (np.array([3]), whole(0, 12, 2, 5))):
    case(
        "com.microsoft.RotaryEmbedding",
        [normal(2, 5, 24), positions],
        normal(12, 4),
        normal(12, 4),
        interleaved=interleaved,
        **TOKENS,
    )
    case(
        "com.microsoft.RotaryEmbedding",
        [normal(2, 3, 5, 8), positions],
        normal(12, 3),
        normal(12, 3),
        interleaved=interleaved,
        rotary_embedding_dim=6,
        num_heads=3,
    )


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cases")
    for name, (fixed, opened, _) in CASES.items():
        onnx.save(fixed, folder / f"{name}-fixed.onnx")
        onnx.save(opened, folder / f"{name}-open.onnx")
    report = compile_models(folder, "-o", folder, "--store", folder / "store")
    return {result["name"]: result for result in report["models"]}


@pytest.mark.parametrize("shapes", ["fixed", "open"])
@pytest.mark.parametrize("name", CASES)
def test_matches(name, shapes, results):
    model, _, inputs = CASES[name]
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level = 3
    expected = onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, inputs)
    result = results[f"{name}-{shapes}"]
    assert not result["error"]
    for wanted, actual in zip(expected, Session(result["bundle"]).run(inputs), strict=True):
        assert relative_error(wanted, actual) <= (1e-4 if wanted.dtype.kind == "f" else 0)
