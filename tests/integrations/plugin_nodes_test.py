"""ONNX's node tests: each that plain ONNX Runtime passes must still pass with the plugin on.

It takes one case in so many. KILN_NODE_SAMPLE=1 takes them all.
"""

import json
import os
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import numpy_helper
from plugin_sessions import options_with, placement, plugin, profile

pytestmark = pytest.mark.usefixtures("own_store")
DATA = Path(onnx.__file__).parent / "backend/test/data/node"
READERS = {
    "tensor_type": (onnx.TensorProto, numpy_helper.to_array),
    "sequence_type": (onnx.SequenceProto, numpy_helper.to_list),
    "optional_type": (onnx.OptionalProto, numpy_helper.to_optional),
}


def read(folder, prefix, ports):
    values = {}
    for index, port in enumerate(ports):
        kind, convert = READERS[port.type.WhichOneof("value")]
        file = folder / f"test_data_set_0/{prefix}_{index}.pb"
        values[port.name] = convert(kind.FromString(file.read_bytes()))
    return values


def compare(actual, expected):
    """It has the tolerance of ONNX's own test runner."""
    if isinstance(expected, list):
        for pair in zip(actual, expected, strict=True):
            compare(*pair)
    elif expected is None or expected.dtype.kind != "f":
        np.testing.assert_array_equal(actual, expected)
    else:
        np.testing.assert_allclose(actual, expected, 1e-3, 1e-7, strict=True)


def failure(make, folder, options):
    """Returns why a case fails, or an empty text, and the session."""
    graph, session = onnx.load(folder / "model.onnx").graph, None
    try:
        session = make(folder / "model.onnx", options, enable_fallback=0)
        outputs = session.run(None, read(folder, "input", graph.input))
        compare(outputs, list(read(folder, "output", graph.output).values()))
    except Exception as error:
        return repr(error)[:400], session
    return "", session


def test_what_passes_still_passes(tmp_path):
    onnxruntime.set_default_logger_severity(4)
    folders = sorted(DATA.iterdir())[:: int(os.environ.get("KILN_NODE_SAMPLE", 12))]
    broken, whole, partly, passing = {}, 0, 0, 0
    for folder in folders:
        if failure(onnxruntime.InferenceSession, folder, options_with(threads=1))[0]:
            continue
        passing += 1
        options = profile(options_with(threads=1), tmp_path)
        why, session = failure(plugin.InferenceSession, folder, options)
        if why:
            broken[folder.name] = why
        elif "Kiln" in (placed := placement(session)):
            whole += placed == ["Kiln"]
            partly += placed != ["Kiln"]
        elif os.environ.get("SHOW"):
            print(folder.name, placed[:5])
    print(f"\nONNX Runtime passes {passing} of {len(folders)} cases. With the plugin, Kiln runs")
    print(f"{whole} of those whole and {partly} in part, and {len(broken)} fail.")
    assert not broken, json.dumps(broken, indent=1)
    assert whole > 0.85 * passing
