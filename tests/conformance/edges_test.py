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
    **{
        mode: f'<int64[8] p = {{0, 0, 2, 3, 0, 0, 1, 2}}> {{ y = Pad <mode = "{mode}"> (x, p) }}'
        for mode in ("constant", "edge", "reflect", "wrap")
    },
}
SUMS = {
    "triangle": "{ y = Trilu(x) }",
    "average": "{ y = AveragePool <kernel_shape = [3, 3], pads = [1, 1, 1, 1]> (x) }",
    "strided": "{ y = MaxPool <kernel_shape = [3, 3], strides = [2, 2], pads = [1, 1, 1, 1]> (x) }",
    "scores": "{ t = Transpose <perm = [0, 1, 3, 2]> (x) s = MatMul(t, x) y = Softmax(s) }",
}


def check(body, type_name, target, store):
    header = f"g ({type_name}[1, 3, h, w] x) => ({type_name}[] y)"
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["" : 21]> {header} {body}')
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
