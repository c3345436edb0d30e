"""Measures Kiln beside ONNX Runtime and AOTInductor in one run, and prints Markdown tables.

Run it with tools/benchmarks/run. Every output is checked before it is timed.
"""

import argparse
import os
import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import numpy as np
import onnxruntime
import torch

import models
from kiln_python import Session, compile_model, relative_error, shape_flags
from tables import header, row

TOLERANCE = 1e-4
# Both runtimes' threads spin for a while after a run, which would slow the other's.
SETTLE_SECONDS = 0.15


def seconds_of(action: Callable[[], object]) -> float:
    start = time.perf_counter()
    action()
    return time.perf_counter() - start


def interleaved(
    actions: Sequence[Callable[[], object]], rounds: int, pause: float = 0
) -> list[float]:
    """The median milliseconds of each action. They take turns, three runs at a time."""
    times: list[list[float]] = [[] for _ in actions]
    for _ in range(rounds):
        for action, own in zip(actions, times, strict=True):
            time.sleep(pause)
            action()
            own.extend(seconds_of(action) for _ in range(3))
    return [1e3 * statistics.median(own) for own in times]


def onnxruntime_session(path: Path, threads: int) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 3
    return onnxruntime.InferenceSession(path, options)


def inductor_seconds(name: str, scratch: Path) -> float:
    """From the exported program to the package, with empty caches of generated code."""
    module, inputs = models.module(name)
    arguments = tuple(inputs.values())
    os.environ["TORCHINDUCTOR_CACHE_DIR"] = str(scratch / f"inductor-{name}")
    package = str(scratch / f"{name}.pt2")
    with torch.no_grad():
        program = torch.export.export(module, arguments)
        seconds = seconds_of(
            partial(torch._inductor.aoti_compile_and_package, program, package_path=package)
        )
        result = torch._inductor.aoti_load_package(package)(*arguments)
        if not relative_error(module(*arguments).numpy(), result.numpy()) <= TOLERANCE:
            sys.exit(f"AOTInductor's result for {name} is wrong")
    return seconds


def compare_fleet(arguments: argparse.Namespace, scratch: Path) -> None:
    paths = {name: models.export(name, arguments.models) for name in arguments.names}
    if arguments.inductor:
        inductor_seconds("resnet18", scratch / "warm-up")  # Fills its cache of compiled headers.
    header(
        "model",
        "error",
        "cold compile",
        "AOTInductor",
        "1 thread",
        "ONNX Runtime",
        "ratio",
        "2 threads",
        "ONNX Runtime",
        "ratio",
    )
    for name, path in paths.items():
        inputs = dict(np.load(path.with_suffix(".npz")))
        bundle = scratch / "model.kiln"
        cold = []
        for attempt in range(3):
            bundle.unlink(missing_ok=True)
            flags = ["--store", str(scratch / f"{name}-{attempt}"), *shape_flags(inputs)]
            cold.append(seconds_of(partial(compile_model, path, bundle, *flags)))
        inductor = f"{inductor_seconds(name, scratch):.1f} s" if name in arguments.inductor else ""
        cells = []
        for threads in (1, 2):
            ours, theirs = Session(bundle, threads), onnxruntime_session(path, threads)
            error = relative_error(theirs.run(None, inputs)[0], ours.run(inputs)[0])
            if not error <= TOLERANCE:
                sys.exit(f"Kiln's result for {name} is off by {error}")
            actions = [partial(ours.run, inputs), partial(theirs.run, None, inputs)]
            own, peer = interleaved(actions, arguments.rounds, SETTLE_SECONDS * (threads - 1))
            cells += [f"{own:.1f} ms", f"{peer:.1f} ms", f"{own / peer:.2f}"]
        row(name, f"{error:.0e}", f"{statistics.median(cold):.2f} s", inductor, *cells)


def compare_open_dimensions(arguments: argparse.Namespace, scratch: Path) -> None:
    path = models.export("minilm", arguments.models)
    store = ["--store", str(scratch / "open")]
    compile_model(path, scratch / "open.kiln", *store)
    any_size = Session(scratch / "open.kiln")
    header("MiniLM batch x length", "one open bundle", "fixed bundle", "ratio")
    for shape in [(1, 1), (1, 3), (1, 16), (1, 128), (1, 512), (3, 77), (8, 1), (8, 128), (8, 512)]:
        inputs = models.minilm_inputs(*shape)
        compile_model(path, scratch / "fixed.kiln", *store, *shape_flags(inputs))
        fixed = Session(scratch / "fixed.kiln")
        if not relative_error(fixed.run(inputs)[0], any_size.run(inputs)[0]) <= TOLERANCE:
            sys.exit(f"the open and the fixed bundle differ at {shape}")
        rounds = max(1, arguments.rounds * 400 // (shape[0] * shape[1] + 100))
        own, peer = interleaved([partial(any_size.run, inputs), partial(fixed.run, inputs)], rounds)
        row(f"{shape[0]} x {shape[1]}", f"{own:.2f} ms", f"{peer:.2f} ms", f"{own / peer:.2f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=models.FLEET, metavar="MODEL")
    parser.add_argument(
        "--models", type=Path, default=models.DEFAULT_FOLDER, help="for the exports"
    )
    parser.add_argument("--inductor", nargs="*", default=["resnet50"], metavar="MODEL")
    parser.add_argument("--rounds", type=int, default=5)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        compare_fleet(arguments, Path(scratch))
        if "minilm" in arguments.names:
            compare_open_dimensions(arguments, Path(scratch))


if __name__ == "__main__":
    main()
