"""Compiles and runs a 4-bit model of the shape of Llama 2 7B, whose weights are generated.

Run it with `benchmarks/run large`. It needs 13 GB of disk. The compile is timed beside a copy of
the model's files, and its memory includes the pages of the files that it has mapped.
"""

import argparse
import math
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path
from typing import BinaryIO

import numpy as np
import onnx
from onnx import helper

import decoders
import footprint
import spread
import timing
from kiln_python import KILN

LAYERS, WIDTH, HIDDEN, HEADS, VOCABULARY, CONTEXT, BLOCK = 32, 4096, 11008, 32, 32000, 4096, 32
HEAD = WIDTH // HEADS
PROMPT, CHUNK, STEPS = 512, 128, 16
FLOAT, INT64 = onnx.TensorProto.FLOAT, onnx.TensorProto.INT64


class Writer:
    """Builds the graph as GenAI's builder does, and streams the weights to a file."""

    def __init__(self, data: BinaryIO) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.weights: list[onnx.TensorProto] = []
        self._data = data
        self._random = np.random.default_rng(0)

    def weight(self, values: decoders.Array) -> str:
        kind = helper.np_dtype_to_tensor_dtype(values.dtype)
        tensor = onnx.TensorProto(name=f"w{len(self.weights)}", data_type=kind, dims=values.shape)
        tensor.data_location = onnx.TensorProto.EXTERNAL
        place = {"location": "model.data", "offset": self._data.tell(), "length": values.nbytes}
        for key, value in place.items():
            tensor.external_data.add(key=key, value=str(value))
        self._data.write(values.tobytes())
        self.weights.append(tensor)
        return str(tensor.name)

    def node(self, op: str, inputs: list[str], more: tuple[str, ...] = (), **given: object) -> str:
        domain, _, name = op.rpartition(".")
        result = f"v{len(self.nodes)}"
        self.nodes.append(helper.make_node(name, inputs, [result, *more], domain=domain, **given))
        return result

    def quantized(self, rows: int, depth: int) -> list[str]:
        words = self._random.integers(0, 2**64, (rows, depth // 16), np.uint64)
        scales = self._random.random((rows, depth // BLOCK), np.float32) - 0.5
        return [self.weight(words.view(np.uint8)), self.weight(scales / math.sqrt(depth))]

    def product(self, x: str, depth: int, columns: int) -> str:
        inputs = [x, *self.quantized(columns, depth)]
        return self.node(
            "com.microsoft.MatMulNBits",
            inputs,
            K=depth,
            N=columns,
            block_size=BLOCK,
            accuracy_level=4,
        )

    def norm(self, x: str) -> str:
        scale = self.weight(np.ones(WIDTH, np.float32))
        return self.node("SimplifiedLayerNormalization", [x, scale])

    def layer(self, x: str, number: int, shared: list[str]) -> str:
        past, present = (
            [f"{prefix}.{number}.{kind}" for kind in ("key", "value")]
            for prefix in ("past", "present")
        )
        attended = self.node(
            "com.microsoft.GroupQueryAttention",
            [self.product(self.norm(x), WIDTH, 3 * WIDTH), "", "", *past, *shared],
            tuple(present),
            num_heads=HEADS,
            kv_num_heads=HEADS,
            do_rotary=1,
        )
        x = self.node("Add", [x, self.product(attended, WIDTH, WIDTH)])
        normed = self.norm(x)
        gate = self.product(normed, WIDTH, HIDDEN)
        gate = self.node("Mul", [gate, self.node("Sigmoid", [gate])])
        gated = self.node("Mul", [gate, self.product(normed, WIDTH, HIDDEN)])
        return self.node("Add", [x, self.product(gated, HIDDEN, WIDTH)])


def write_model(folder: Path) -> Path:
    with (folder / "model.data").open("wb") as data:
        w = Writer(data)
        one = w.node("Constant", [], value_ints=[1])
        lengths = w.node("Sub", [w.node("ReduceSum", ["attention_mask", one], keepdims=0), one])
        total = w.node("Shape", ["attention_mask"], start=1)
        angles = np.outer(np.arange(CONTEXT), 1e4 ** -np.linspace(0, 1, HEAD // 2, endpoint=False))
        shared = [w.node("Cast", [each], to=onnx.TensorProto.INT32) for each in (lengths, total)]
        shared += [w.weight(wave(angles).astype(np.float32)) for wave in (np.cos, np.sin)]
        codes, scales = w.quantized(VOCABULARY, WIDTH)
        x = w.node(
            "com.microsoft.GatherBlockQuantized", [codes, "input_ids", scales], block_size=BLOCK
        )
        for number in range(LAYERS):
            x = w.layer(x, number, shared)
        w.product(w.norm(x), WIDTH, VOCABULARY)
    w.nodes[-1].output[0] = "logits"
    port = helper.make_tensor_value_info
    caches = [f"{number}.{kind}" for number in range(LAYERS) for kind in ("key", "value")]
    inputs = [
        port("input_ids", INT64, ["batch", "new"]),
        port("attention_mask", INT64, ["batch", "all"]),
    ]
    inputs += [port(f"past.{each}", FLOAT, ["batch", HEADS, "past", HEAD]) for each in caches]
    outputs = [
        port(name, FLOAT, None) for name in ("logits", *(f"present.{each}" for each in caches))
    ]
    opsets = [helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)]
    graph = helper.make_graph(w.nodes, "large", inputs, outputs, w.weights)
    onnx.save(helper.make_model(graph, ir_version=10, opset_imports=opsets), folder / "model.onnx")
    return folder / "model.onnx"


def generate(bundle: Path) -> None:
    """Takes a prompt a chunk at a time and then decodes, on all CPUs."""
    decoder = decoders.WithState(bundle, threads=0)
    ids = np.random.default_rng(0).integers(0, VOCABULARY, (1, PROMPT + STEPS))
    start = time.perf_counter()
    for first in range(0, PROMPT, CHUNK):
        decoder.step(ids[:, first : first + CHUNK])
    prefill = PROMPT / (time.perf_counter() - start)
    steps = [timing.seconds_of(partial(decoder.step, each[None, None])) for each in ids[0, PROMPT:]]
    print(
        f"It prefills {prefill:.1f} and decodes {1 / statistics.median(steps):.1f} tokens a second."
    )


def measure(folder: Path, rounds: int) -> None:
    (source := folder / "source").mkdir()
    model = write_model(source)
    weights = sum(each.stat().st_size for each in source.iterdir())
    bundle, copy, store = folder / "model.kiln", folder / "copy", folder / "store"
    command: list[str | Path] = [KILN, "compile", "-q", model, "--state=auto", "-o", bundle]
    command += ["--store", store]

    def cold(words: list[str | Path]) -> float:
        bundle.unlink(missing_ok=True)
        for each in store, copy:
            shutil.rmtree(each, ignore_errors=True)
        subprocess.run(["sync"], check=True)
        return timing.seconds_of(partial(subprocess.run, words, check=True))

    copying: list[str | Path] = ["cp", "-r", "--reflink=never", source, copy]
    copies, compiles = zip(*((cold(copying), cold(command)) for _ in range(rounds)), strict=True)
    print(f"Copying the {weights / 1e9:.2f} GB of files takes {statistics.median(copies):.1f} s.")
    ratio = spread.median(spread.ratios(compiles, copies))
    print(
        f"A cold compile takes {statistics.median(compiles):.1f} s, which is {ratio} times as long."
    )
    bundle.unlink()
    shutil.rmtree(store)
    nothing = folder / "nothing"
    print(f"It needs {footprint.peak_bytes(command, nothing) / 1e9:.2f} GB of memory.")
    peak = footprint.peak_bytes([sys.executable, __file__, "--run", bundle], nothing)
    cache = 2 * LAYERS * (PROMPT + STEPS) * WIDTH * 4
    share = peak / (weights + cache)
    print(f"That takes {peak / 1e9:.2f} GB, {share:.2f} times the weights and the cache.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--folder", type=Path, help="where to put the files")
    parser.add_argument("--rounds", type=int, default=spread.LEAST_ROUNDS)
    parser.add_argument("--run", type=Path, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.run:
        generate(arguments.run)
        return
    with tempfile.TemporaryDirectory(dir=arguments.folder) as folder:
        measure(Path(folder), arguments.rounds)


if __name__ == "__main__":
    main()
