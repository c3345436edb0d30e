"""The runtime's routines, at the sizes where they change algorithm or share work among threads."""

import numpy as np
import onnx
import onnxruntime
import pytest

from kiln_python import kiln, relative_error

LENGTHS = [1, 2, 17, 100, 1000, 4096, 70_001]


@pytest.fixture
def compare(tmp_path):
    """Returns a function that runs a graph on each of some inputs, beside ONNX Runtime."""

    def run(graph, runs):
        model = onnx.parser.parse_model('<ir_version: 10, opset_import: ["" : 21]> g ' + graph)
        peer = onnxruntime.InferenceSession(model.SerializeToString())
        bundle = kiln.compile(model, store=tmp_path)
        alone, shared = (kiln.load(bundle, threads=threads) for threads in (1, 3))
        for inputs in runs:
            results = (each.run(None, inputs) for each in (peer, alone, shared))
            for expected, actual, threaded in zip(*results, strict=True):
                assert relative_error(expected, actual) == 0, [x.shape for x in inputs.values()]
                np.testing.assert_array_equal(threaded, actual)

    return run


def rows_of(length, dtype):
    """Has a row with many ties, one that is sorted, and one that is sorted the other way."""
    row = np.random.default_rng(length).standard_normal(length) * 1000
    return np.stack([row, row // 700, np.sort(row), np.sort(row)[::-1]]).astype(dtype)


@pytest.mark.parametrize("largest", [0, 1])
@pytest.mark.parametrize(("name", "dtype"), [("float", "f4"), ("double", "f8"), ("int64", "i8")])
def test_selection(name, dtype, largest, compare):
    compare(
        f"({name}[m, n] x, int64[1] k) => ({name}[] values, int64[] places)"
        f"{{ values, places = TopK <largest = {largest}> (x, k) }}",
        [
            {"x": rows_of(length, dtype), "k": np.array([k])}
            for length in LENGTHS
            for k in {1, min(length, 5), length // 20 + 1, length // 2 + 1, length}
        ],
    )


def test_scans_and_compaction(compare):
    compare(
        """(int64[m, n] x) => (int64[] along, int64[] across, int64[] places, int64[] distinct)
            <int64 last = {1}, int64 first = {0}> {
            along = CumSum <reverse = 1, exclusive = 1> (x, last)
            across = CumSum(x, first)
            places = NonZero(x)
            distinct = Unique(x) }""",
        [{"x": rows_of(length, "i8")} for length in LENGTHS],
    )


def test_suppression(compare):
    def boxes(count, most):
        random = np.random.default_rng(count)
        corners = random.uniform(0, 100, (2, count, 2))
        return {
            "boxes": np.concatenate(
                [corners, corners + random.uniform(5, 40, corners.shape)], 2
            ).astype("f4"),
            "scores": random.permutation(6 * count).reshape(2, 3, count).astype("f4") / (6 * count),
            "most": np.array([most]),
        }

    compare(
        """(float[b, n, 4] boxes, float[b, c, n] scores, int64[1] most) => (int64[] kept)
            <float[1] overlap = {0.4}, float[1] least = {0.1}> {
            kept = NonMaxSuppression(boxes, scores, most, overlap, least) }""",
        [boxes(count, most) for count in (1, 33, 3000) for most in (0, 7, 2**63 - 1)],
    )


def test_fourier_transforms(tmp_path):
    model = onnx.parser.parse_model(
        '<ir_version: 10, opset_import: ["" : 21]>'
        " g (float[m, n, 2] x) => (float[] y) { y = DFT(x) }"
    )
    session = kiln.load(kiln.compile(model, store=tmp_path), threads=2)
    for length in [*LENGTHS, 400, 509]:
        x = np.random.default_rng(length).standard_normal((3, length, 2), np.float32)
        expected = np.fft.fft(x[..., 0] + 1j * x[..., 1].astype("f8"))
        actual = session.run(None, {"x": x})[0].view(np.complex64)[..., 0]
        assert abs(actual - expected).max() <= 2e-6 * abs(expected).max(), length
