"""Small models, checkpoints and adapters for the tests of fleets of variants."""

import json
import subprocess
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime

from kiln_python import KILN, KilnError, kiln

Tensors = dict[str, np.ndarray]
TYPES = {"float16": "F16", "float32": "F32", "float64": "F64", "int8": "I8", "int64": "I64"}
# bfloat16 is given as its bits.
TYPES["uint16"] = "BF16"


def random_tensors(shapes: dict[str, tuple[int, ...]], seed: int = 0) -> Tensors:
    generator = np.random.default_rng(seed)
    return {
        name: (generator.standard_normal(shape) / 4).astype(np.float32)
        for name, shape in shapes.items()
    }


def save_checkpoint(path: Path, tensors: Tensors) -> Path:
    header: dict[str, Any] = {"__metadata__": {"format": "pt"}}
    data = b""
    for name, tensor in tensors.items():
        offsets = [len(data), len(data) + tensor.nbytes]
        kind = TYPES[tensor.dtype.name]
        header[name] = {"dtype": kind, "shape": tensor.shape, "data_offsets": offsets}
        data += tensor.tobytes()
    text = json.dumps(header).encode()
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(len(text).to_bytes(8, "little") + text + data)
    return path


def save_adapter(folder: Path, tensors: Tensors, **settings: Any) -> Path:
    named = {f"base_model.model.{name}": tensor for name, tensor in tensors.items()}
    save_checkpoint(folder / "adapter_model.safetensors", named)
    settings = {"peft_type": "LORA", "lora_alpha": 8, "loftq_config": {}, **settings}
    (folder / "adapter_config.json").write_text(json.dumps(settings))
    return folder


def model_of(graph: str, weights: Tensors, producer: str = "") -> onnx.ModelProto:
    model = onnx.parser.parse_model(
        '<ir_version: 10, opset_import: ["" : 21, "com.microsoft" : 1]>' + graph
    )
    model.producer_name = producer
    for name, weight in weights.items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(weight, name))
    return model


def run_kiln(folder: Path, *words: str | Path) -> str:
    """Runs the command in `folder` with a store of that folder, and returns all that it prints."""
    store = (
        ["--store=store"] if words[0] not in ("weights", "inspect", "run", "sign", "keys") else []
    )
    done = subprocess.run(
        [KILN, *words, *store],
        cwd=folder,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        check=False,
    )
    if done.returncode != 0:
        raise KilnError(f"status {done.returncode}: {done.stdout}")
    return done.stdout


def feed_for(session: Any) -> Tensors:
    """Open dimensions are 3, and integers are indices below 5."""
    generator = np.random.default_rng(7)
    feed: Tensors = {}
    for port in session.get_inputs():
        shape = [size if isinstance(size, int) else 3 for size in port.shape]
        integers = port.type == "tensor(int64)"
        values = generator.integers(0, 5, shape) if integers else generator.standard_normal(shape)
        feed[port.name] = values.astype(port.dtype)
    return feed


def assert_runs_as(
    bundle: Any, model: onnx.ModelProto, tolerance: float = 1e-5, **how: Any
) -> None:
    """Compares a bundle, or a loaded one, with ONNX Runtime on `model`."""
    session = bundle if isinstance(bundle, kiln.Session) else kiln.load(bundle, threads=1)
    feed = feed_for(session)
    expected = onnxruntime.InferenceSession(model.SerializeToString()).run(None, feed)
    for wanted, got in zip(expected, session.run(None, feed, **how), strict=True):
        np.testing.assert_allclose(got, wanted, rtol=0, atol=tolerance * np.abs(wanted).max())
