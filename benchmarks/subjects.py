"""A model of the reference fleet, as the benchmark holds it."""

import os
import shutil
import signal
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
import onnxruntime

from kiln_python import TOLERANCE, relative_error

PEER_SECONDS = 1200


def onnxruntime_session(path: Path, threads: int) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 3
    return onnxruntime.InferenceSession(path, options)


def save(model: onnx.ModelProto, path: Path) -> Path:
    """With its weights beside it, as PyTorch's exporter saves."""
    path.parent.mkdir(parents=True, exist_ok=True)
    onnx.save(model, path, save_as_external_data=True, location=path.name + ".data")
    return path


def files_of(model: Path) -> list[Path]:
    return sorted(model.parent.glob(model.name + "*"))


@dataclass
class PeerResult:
    """None stands for a failure. Code that gives a wrong result has no compile time either."""

    seconds: float | None = None
    milliseconds: float | None = None  # Of a run on one thread.


class Subject:
    def __init__(self, name: str, export: Path, scratch: Path) -> None:
        self.name = name
        self.folder = scratch / name
        self.inputs = dict(np.load(export.with_suffix(".npz")))
        model = onnx.load(export)
        for port in model.graph.input:
            sizes = zip(port.type.tensor_type.shape.dim, self.inputs[port.name].shape, strict=True)
            for dimension, size in sizes:
                dimension.dim_value = size
        self.path = save(model, self.folder / "model.onnx")
        self.bundle = self.folder / "model.kiln"
        self.expected = onnxruntime_session(self.path, 0).run(None, self.inputs)[0]
        self.peers: dict[str, PeerResult] = {}

    def check(self, runtime: str, result: np.ndarray) -> float:
        error = relative_error(self.expected, result)
        if not error <= TOLERANCE:
            sys.exit(f"{runtime}'s result for {self.name} is off by {error}")
        return error

    def fine_tune(self, seed: int, folder: Path) -> Path:
        """A copy in which every weight but the smallest is slightly changed."""
        model = onnx.load(self.path)
        for tensor in model.graph.initializer:
            array = onnx.numpy_helper.to_array(tensor)
            if array.dtype == np.float32 and array.size > 16:
                scaled = array * np.float32(1 - seed / 1000)
                tensor.CopyFrom(onnx.numpy_helper.from_array(scaled, tensor.name))
        return save(model, folder / f"{self.name}-{seed}.onnx")

    def ask_peer(self, peer: str, model: Path, *flags: str) -> float | None:
        script = Path(__file__).with_name("peer_compilers.py")
        command: list[str | Path] = [sys.executable, script, peer, self.name, model]
        with subprocess.Popen(
            [*command, self.folder / peer, *flags],
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            errors="replace",
            start_new_session=True,
        ) as process:
            try:
                output, errors = process.communicate(timeout=PEER_SECONDS)
            except subprocess.TimeoutExpired:
                os.killpg(process.pid, signal.SIGKILL)
                output, errors = "", f"it took more than {PEER_SECONDS} s"
        if process.wait() == 0:
            return float(output.split()[-1])
        print(f"{peer} fails on {self.name}: {errors.strip()[-3000:]}", file=sys.stderr)
        return None

    def measure_peer(self, peer: str) -> None:
        folder = self.folder / peer
        folder.mkdir()
        np.savez(folder / "inputs.npz", **self.inputs)
        np.save(folder / "expected.npy", self.expected)
        self.peers[peer] = PeerResult()
        seconds = self.ask_peer(peer, self.path)
        milliseconds = seconds and self.ask_peer(peer, self.path, "--threads=1")
        if milliseconds:
            self.peers[peer] = PeerResult(seconds, milliseconds)
        for result in folder.glob("model.*"):
            result.unlink()

    def fastest_peer(self) -> tuple[float, str] | None:
        return min(((r.seconds, peer) for peer, r in self.peers.items() if r.seconds), default=None)

    def peer_seconds_when_retrained(self, peer: str) -> float | None:
        """With whatever the peer cached from the first compile."""
        folder = self.folder / "retrained"
        seconds = self.ask_peer(peer, self.fine_tune(1, folder), "--retrained")
        shutil.rmtree(folder)
        shutil.rmtree(self.folder / peer)
        return seconds
