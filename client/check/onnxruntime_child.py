"""Runs a model in the user's ONNX Runtime, for onnxruntime_session.cc.

The build embeds this file in the `kiln` command, which sends it to the user's Python. So it needs
only what ONNX Runtime needs, and imports `onnx` just for a model that has to be rewritten.
conversation.h describes the messages that it reads and writes.
"""

from __future__ import annotations

import ctypes
import json
import os
import signal
import struct
import sys
import time
from collections.abc import Iterator
from functools import partial
from typing import Any

SIZES = struct.Struct("=QQ")
PR_SET_PDEATHSIG = 1
IDLE_SECONDS = 0.01
MOST_IDLE_CHECKS = 100


def names_read(node: Any) -> Iterator[str]:
    yield from node.input
    for attribute in node.attribute:
        for graph in [attribute.g, *attribute.graphs]:
            yield from (output.name for output in graph.output)
            for inner in graph.node:
                yield from names_read(inner)


def keep_only(outputs: list[str], graph: Any) -> None:
    """Makes these values the outputs, and drops the nodes and inputs that they do not need."""
    makers = {name: node for node in graph.node for name in node.output}
    needed, waiting = set(), list(outputs)
    while waiting:
        name = waiting.pop()
        if name and name not in needed:
            needed.add(name)
            waiting += names_read(makers[name]) if name in makers else []
    for field in (graph.node, graph.input, graph.initializer):
        for index in reversed(range(len(field))):
            names = field[index].output if field is graph.node else [field[index].name]
            if needed.isdisjoint(names):
                del field[index]
    del graph.output[:]
    for name in outputs:
        graph.output.add().name = name


def rewritten(path: str, is_text: bool, outputs: list[str], overridable: list[str]) -> bytes:
    try:
        import onnx.parser
    except ImportError:
        raise ValueError(
            "a .onnxtxt file, --output and --overridable need the Python package onnx"
        ) from None
    if is_text:
        with open(path, encoding="utf-8-sig") as file:
            model = onnx.parser.parse_model(file.read())
    else:
        with open(path, "rb") as binary:
            model = onnx.ModelProto.FromString(binary.read())
    graph = model.graph
    if outputs:
        keep_only(outputs, graph)
    for tensor in graph.initializer:
        if tensor.name in overridable and all(tensor.name != each.name for each in graph.input):
            port = onnx.helper.make_tensor_value_info(tensor.name, tensor.data_type, tensor.dims)
            graph.input.append(port)
    return bytes(model.SerializeToString())


class Peer:
    """Each method but `_feed` answers the message whose field "do" is its name."""

    def __init__(self) -> None:
        import onnxruntime

        self._runtime = onnxruntime

    def describe(self, message: dict[str, Any], data: bytes) -> tuple[dict[str, Any], bytes]:
        return {"version": self._runtime.__version__, "python": sys.executable}, b""

    def open(self, message: dict[str, Any], data: bytes) -> tuple[dict[str, Any], bytes]:
        options = self._runtime.SessionOptions()
        options.intra_op_num_threads = self._threads = message["threads"]
        options.log_severity_level = 3
        if not message["optimised"]:
            options.graph_optimization_level = self._runtime.GraphOptimizationLevel.ORT_DISABLE_ALL
        path = os.fsdecode(data)
        model: str | bytes = path
        if message["is_text"] or message["only"] or message["overridable"]:
            model = rewritten(path, message["is_text"], message["only"], message["overridable"])
            key = "session.model_external_initializers_file_folder_path"
            options.add_session_config_entry(key, os.path.dirname(path))
        self._session = self._runtime.InferenceSession(model, options, ["CPUExecutionProvider"])
        self._outputs, self._labels = message["outputs"], message["labels"]
        return {}, b""

    def run(self, message: dict[str, Any], data: bytes) -> tuple[dict[str, Any], bytes]:
        import numpy as np

        arrays = self._session.run(self._outputs, self._feed(message, data))
        for index, name in enumerate(self._outputs):
            # A ZipMap gives a dictionary for each row, where a bundle gives the row.
            if name in self._labels:
                labels = self._labels[name]
                rows = [[row[label] for label in labels] for row in arrays[index]]
                arrays[index] = np.array(rows, np.float32).reshape(len(rows), len(labels))
        tensors = [{"type": x.dtype.name, "shape": x.shape, "size": x.nbytes} for x in arrays]
        return {"tensors": tensors}, b"".join(x.tobytes() for x in arrays)

    def prepare(self, message: dict[str, Any], data: bytes) -> tuple[dict[str, Any], bytes]:
        """Binds the inputs and outputs, so that the turns do not time their conversion."""
        self._binding, self._bound = self._session.io_binding(), self._feed(message, data)
        for name, array in self._bound.items():
            self._binding.bind_cpu_input(name, array)
        for output in self._session.get_outputs():
            self._binding.bind_output(output.name)
        self._timed = partial(self._session.run_with_iobinding, self._binding)
        try:
            self._timed()
            self._timed()
        except RuntimeError:
            # A bound output cannot be used again if the model declares a wrong shape for it, as
            # LightGBM's converter does.
            self._timed = partial(self._session.run, self._outputs, self._bound)
        return {}, b""

    def turn(self, message: dict[str, Any], data: bytes) -> tuple[dict[str, Any], bytes]:
        run = self._timed
        for _ in range(message["untimed"]):
            run()
        start = time.perf_counter()
        for _ in range(message["timed"]):
            run()
        seconds = time.perf_counter() - start
        for _ in range(MOST_IDLE_CHECKS if self._threads > 1 else 0):
            before = time.process_time()
            time.sleep(IDLE_SECONDS)
            if time.process_time() - before < IDLE_SECONDS / 10:
                break
        return {"milliseconds": 1e3 * seconds / message["timed"]}, b""

    def _feed(self, message: dict[str, Any], data: bytes) -> dict[str, Any]:
        import numpy as np

        feed, start = {}, 0
        for tensor in message["tensors"]:
            part = memoryview(data)[start : start + tensor["size"]]
            # The copy is aligned.
            feed[tensor["name"]] = (
                np.frombuffer(part, tensor["type"]).reshape(tensor["shape"]).copy()
            )
            start += tensor["size"]
        return feed


def main() -> None:
    ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, signal.SIGKILL)
    peer = None
    with open(sys.stdin.fileno(), "wb", closefd=False) as answers:
        while header := sys.stdin.buffer.read(SIZES.size):
            text, data = map(sys.stdin.buffer.read, SIZES.unpack(header))
            message = json.loads(text)
            try:
                peer = peer or Peer()
                fields, data = getattr(peer, message["do"])(message, data)
            except Exception as error:
                fields, data = {"error": " ".join(str(error).split()) or repr(error)}, b""
            text = json.dumps(fields, ensure_ascii=False).encode(errors="replace")
            answers.writelines([SIZES.pack(len(text), len(data)), text, data])
            answers.flush()


if __name__ == "__main__":
    main()
