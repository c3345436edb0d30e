"""Sessions of ONNX Runtime with and without the plugin, and models that Kiln takes only in part."""

import json
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime

import kiln_python  # noqa: F401 (It points the package at what Bazel has built.)
from kiln import onnxruntime as plugin

VERSION = tuple(map(int, onnxruntime.__version__.split(".")[:2]))
HEADER = '<ir_version: 10, opset_import: ["" : 21, "ai.onnx.ml" : 3, "com.microsoft" : 1]> g '
Feed = Mapping[str, Any]


def parsed(text: str, **weights: Any) -> onnx.ModelProto:
    model = onnx.parser.parse_model(HEADER + text)
    model.graph.initializer.extend(onnx.numpy_helper.from_array(x, n) for n, x in weights.items())
    return model


def floats(*shape: int, seed: int = 0) -> Any:
    return np.random.default_rng([seed, *shape]).standard_normal(shape, np.float32)


def through_text(result: str, value: str) -> str:
    """Returns two nodes that copy a float32 value, and that Kiln cannot take."""
    return f" {result}_text = Cast<to = 8>({value}) {result} = Cast<to = 1>({result}_text) "


def whole(seed: int = 0) -> onnx.ModelProto:
    text = "(float[N, 37] x) => (float[N, 19] y, int64[N] best) { a = MatMul(x, w) y = Tanh(a)"
    return parsed(text + " best = ArgMax<axis = 1, keepdims = 0>(a) }", w=floats(37, 19, seed=seed))


def divided(seed: int = 0) -> onnx.ModelProto:
    """Returns a model of two parts, between which ONNX Runtime needs a weight of its own."""
    text = "(float[N, 37] x) => (float[N, 5] y) { a = MatMul(x, v)" + through_text("b", "a")
    text += " c = Mul(b, u)" + through_text("d", "c") + " e = Add(d, a) y = MatMul(e, w) }"
    shapes = {"v": (37, 300), "u": (300,), "w": (300, 5)}
    return parsed(text, **{name: floats(*x, seed=seed) for name, x in shapes.items()})


def options_with(entries: Mapping[str, str] | None = None, threads: int = 2) -> Any:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    for key, value in (entries or {}).items():
        options.add_session_config_entry(key, value)
    return options


def source_of(model: Any) -> Any:
    return model.SerializeToString() if isinstance(model, onnx.ModelProto) else model


def profile(options: Any, folder: Path) -> Any:
    options.enable_profiling, options.profile_file_prefix = True, str(folder / "profile")
    return options


def placement(session: Any) -> list[str]:
    """Ends a profile, and returns the nodes that ran: "Kiln" for a part, or else the operator."""
    events = json.loads(Path(session.end_profiling()).read_text())
    nodes = {x["name"]: x["args"] for x in events if "provider" in x.get("args", {})}
    return ["Kiln" if x["provider"] == plugin.PROVIDER else x["op_name"] for x in nodes.values()]


def assert_close(actual: Any, expected: Any) -> None:
    if isinstance(expected, list | dict):
        assert len(actual) == len(expected)
        for key in expected if isinstance(expected, dict) else range(len(expected)):
            assert_close(actual[key], expected[key])
    elif np.asarray(expected).dtype.kind == "f":
        largest = np.abs(expected).max(initial=1)
        np.testing.assert_allclose(actual, expected, 0, 1e-4 * largest, strict=True)
    else:
        np.testing.assert_array_equal(actual, expected, strict=True)


def check(
    model: Any, *feeds: Feed, original: Any = None, options: Any = None, **provider_options: Any
) -> list[str]:
    """Compares the plugin with plain ONNX Runtime on `original`, and returns the placement."""
    plain = onnxruntime.InferenceSession(source_of(original or model))
    with tempfile.TemporaryDirectory() as folder:
        options = profile(options or options_with(), Path(folder))
        session = plugin.InferenceSession(
            source_of(model), options, enable_fallback=0, **provider_options
        )
        for feed in feeds:
            assert_close(session.run(None, feed), plain.run(None, feed))
        return placement(session)
