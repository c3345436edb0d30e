"""The tables of run time."""

import json
import statistics
import subprocess
import sys
from functools import partial
from pathlib import Path
from typing import Any

import openvino

import generated_models
import models
from kiln_python import BUILT, KILN, TOLERANCE, Session, compile_model, relative_error, shape_flags
from subjects import Subject, onnxruntime_session
from tables import figure, header, mean_of, row
from timing import interleaved, seconds_of

# The runtimes' threads spin for a while after a run, which would slow the next one's.
SETTLE_SECONDS = 0.15


def json_of(*command: str | Path) -> Any:
    return json.loads(subprocess.check_output(command))


def peaks() -> dict[str, float]:
    """One thread's GFLOP/s, by target, least capable first."""
    return dict(json_of(BUILT / "benchmarks/fma_peak"))


def operations_of(bundle: Path) -> float:
    profile = json_of(KILN, "bench", bundle, "--runs=1", "--profile", "--json")
    return float(sum(kernel["operations"] for kernel in profile["kernels"]))


def time_runtimes(subject: Subject, threads: int, rounds: int) -> list[float]:
    """Of Kiln, ONNX Runtime and OpenVINO."""
    settings = {
        "INFERENCE_PRECISION_HINT": "f32",
        "PERFORMANCE_HINT": "LATENCY",
        "INFERENCE_NUM_THREADS": threads,
        "ENABLE_HYPER_THREADING": True,
    }
    actions = {
        "Kiln": partial(Session(subject.bundle, threads).run, subject.inputs),
        "ONNX Runtime": partial(
            onnxruntime_session(subject.path, threads).run, None, subject.inputs
        ),
        "OpenVINO": partial(
            openvino.Core().compile_model(subject.path, "CPU", settings), subject.inputs
        ),
    }
    for runtime, action in actions.items():
        subject.check(runtime, action()[0])
    return interleaved(list(actions.values()), rounds, SETTLE_SECONDS * (threads - 1))


def compare_runs(
    subjects: list[Subject], peers: list[str], threads: int, rounds: int
) -> dict[str, list[float]]:
    peak = max(peaks().values(), default=0) if threads == 1 else 0
    shares = [f"share of {peak:.0f} GFLOP/s"] if peak else []
    runtimes = "Kiln", "ONNX Runtime", "OpenVINO", *peers
    title = "one thread, ms" if threads == 1 else "two threads, ms"
    header(title, *runtimes, "ONNX Runtime over Kiln", *shares)
    times = {}
    for subject in subjects:
        own, peer, _ = times[subject.name] = time_runtimes(subject, threads, rounds)
        others = [subject.peers[name].milliseconds[threads - 1] for name in peers]
        row(
            subject.name,
            *map(figure, [*times[subject.name], *others, peer / own]),
            *(f"{operations_of(subject.bundle) / own / 1e6 / peak:.0%}" for _ in shares),
        )
    mean = mean_of([peer / own for own, peer, _ in times.values()])
    row("geometric mean", *[""] * len(runtimes), mean, *[""] * len(shares))
    return times


def first_result_milliseconds(subject: Subject) -> list[float]:
    actions = [
        lambda: Session(subject.bundle).run(subject.inputs),
        lambda: onnxruntime_session(subject.path, 1).run(None, subject.inputs),
    ]
    tries = [[1e3 * seconds_of(action) for action in actions] for _ in range(3)]
    return [statistics.median(column) for column in zip(*tries, strict=True)]


def compare_loading(subjects: list[Subject]) -> None:
    header("load to first result, ms", "Kiln", "ONNX Runtime", "ratio")
    ratios: list[float | None] = []
    for subject in subjects:
        own, peer = first_result_milliseconds(subject)
        ratios.append(peer / own)
        row(subject.name, *map(figure, (own, peer, peer / own)))
    row("geometric mean", "", "", mean_of(ratios))


def measure_matmul(scratch: Path) -> None:
    size = 2048
    path, bundle = scratch / "matmul.onnx", scratch / "matmul.kiln"
    inputs, expected = generated_models.write_matmul(path, size)
    header(f"a matmul of {size:,} cubed", "GFLOP/s", "peak", "share")
    for target, peak in peaks().items():
        compile_model(path, bundle, "--target", target, "--store", scratch / "matmul")
        run = partial(Session(bundle).run, inputs)
        if not relative_error(expected, run()[0]) <= TOLERANCE:
            sys.exit(f"the matmul for {target} is wrong")
        rate = 2 * size**3 / interleaved([run], 3)[0] / 1e6
        row(target, figure(rate), figure(peak), f"{rate / peak:.0%}")


def compare_open_dimensions(path: Path, rounds: int, scratch: Path) -> None:
    store = ["--store", str(scratch / "open")]
    compile_model(path, scratch / "open.kiln", *store)
    any_size = Session(scratch / "open.kiln")
    shapes = [(1, 1), (1, 3), (1, 16), (1, 128), (1, 512), (3, 77), (8, 1), (8, 128), (8, 512)]
    ratios = []
    for shape in shapes:
        inputs = models.minilm_inputs(*shape)
        compile_model(path, scratch / "fixed.kiln", *store, *shape_flags(inputs))
        fixed = Session(scratch / "fixed.kiln")
        if not relative_error(fixed.run(inputs)[0], any_size.run(inputs)[0]) <= TOLERANCE:
            sys.exit(f"the open and the fixed bundle differ at {shape}")
        turns = max(1, rounds * 400 // (shape[0] * shape[1] + 100))
        own, peer = interleaved([partial(any_size.run, inputs), partial(fixed.run, inputs)], turns)
        ratios.append(figure(own / peer))
    header("MiniLM batch x length", *(f"{batch} x {length}" for batch, length in shapes))
    row("open over fixed", *ratios)
