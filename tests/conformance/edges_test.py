"""Open sizes around the width of a vector, where a kernel's interior meets its edges."""

import numpy as np
import onnx
import onnxruntime
import pytest

from kiln_python import kiln, relative_error

SIZES = [(4, 4), (5, 7), (8, 8), (9, 17), (16, 33), (23, 64), (41, 71)]
TYPES = {"float": np.float32, "float16": np.float16, "uint8": np.uint8}
MOVES = {
    "tile": "<int64[4] r = {1, 1, 2, 3}> { y = Tile(x, r) }",
    "transpose": "{ y = Transpose <perm = [0, 3, 1, 2]> (x) }",
    "concat": "{ y = Concat <axis = 3> (x, x, x) }",
    "reverse": "<int64[1] s = {-1}, int64[1] e = {-999}> { y = Slice(x, s, e, s, s) }",
    "every_third": """<int64[1] s = {0}, int64[1] e = {999}, int64[1] a = {3}>
        { y = Slice(x, s, e, a, a) }""",
    "flatten": "{ t = Transpose <perm = [0, 1, 3, 2]> (x) y = Flatten(t) }",
    **{
        mode: f'<int64[8] p = {{0, 0, 2, 3, 0, 0, 1, 2}}> {{ y = Pad <mode = "{mode}"> (x, p) }}'
        for mode in ("constant", "edge", "reflect", "wrap")
    },
}
SUMS = {
    "triangle": "{ y = Trilu(x) }",
    "average": "{ y = AveragePool <kernel_shape = [3, 3], pads = [1, 1, 1, 1]> (x) }",
    "strided": "{ y = MaxPool <kernel_shape = [3, 3], strides = [2, 2], pads = [1, 1, 1, 1]> (x) }",
    "blocks": "{ y = AveragePool <kernel_shape = [4, 4], strides = [4, 4]> (x) }",
    "scores": "{ t = Transpose <perm = [0, 1, 3, 2]> (x) s = MatMul(t, x) y = Softmax(s) }",
}


def model_of(body, type_name):
    header = f"g ({type_name}[1, 3, h, w] x) => ({type_name}[] y)"
    return onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["" : 21]> {header} {body}')


def check(body, type_name, target, store):
    model = model_of(body, type_name)
    peer = onnxruntime.InferenceSession(model.SerializeToString())
    session = kiln.load(kiln.compile(model, store=store, target=target))
    for size in SIZES:
        x = np.random.default_rng(size).uniform(0, 1, (1, 3, *size))
        inputs = {"x": (x if type_name == "float" else 200 * x).astype(TYPES[type_name])}
        assert relative_error(*peer.run(None, inputs), *session.run(None, inputs)) < 1e-5, size


@pytest.mark.parametrize("type_name", TYPES)
@pytest.mark.parametrize("name", MOVES)
def test_moves(name, type_name, tmp_path):
    check(MOVES[name], type_name, "host", tmp_path)


@pytest.mark.parametrize("target", ["x86-64-v2", "host"])
@pytest.mark.parametrize("name", SUMS)
def test_sums(name, target, tmp_path):
    check(SUMS[name], "float", target, tmp_path)


@pytest.mark.parametrize("target", ["x86-64-v2", "host"])
@pytest.mark.parametrize("mode", ["wrap", "reflect"])
def test_an_index_wraps_around_any_number_of_times_in_one_vector(mode, target, tmp_path):
    body = f'<int64[8] p = {{0, 0, 0, 37, 0, 0, 0, 21}}> {{ y = Pad <mode = "{mode}"> (x, p) }}'
    session = kiln.load(kiln.compile(model_of(body, "float"), store=tmp_path, target=target))
    for width in range(2, 70):
        x = np.arange(6 * width, dtype=np.float32).reshape(1, 3, 2, width)
        expected = np.pad(x, [(0, 0), (0, 0), (0, 0), (37, 21)], mode)
        np.testing.assert_array_equal(*session.run(None, {"x": x}), expected)
