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
import spread
from kiln_python import BUILT, KILN, TOLERANCE, Session, compile_model, relative_error, shape_flags
from subjects import Subject, onnxruntime_session
from tables import figure, header, mean_of, row
from timing import Action, interleaved, seconds_of

RUNTIMES = ["Kiln", "ONNX Runtime", "OpenVINO"]
THREADS = {1: "one thread", 2: "two threads"}
LOADS = 5

# The milliseconds in each round, by runtime and number of threads.
Samples = dict[tuple[str, int], list[float]]


def json_of(*command: str | Path) -> Any:
    return json.loads(subprocess.check_output(command))


def peaks() -> dict[str, float]:
    """One thread's GFLOP/s, by target, least capable first."""
    return dict(json_of(BUILT / "benchmarks/fma_peak"))


def operations_of(bundle: Path) -> float:
    profile = json_of(KILN, "bench", bundle, "--runs=1", "--profile", "--json")
    return float(sum(kernel["operations"] for kernel in profile["kernels"]))


def openvino_model(path: Path, threads: int) -> Any:
    settings = {
        "INFERENCE_PRECISION_HINT": "f32",
        "PERFORMANCE_HINT": "LATENCY",
        "INFERENCE_NUM_THREADS": threads,
        "ENABLE_HYPER_THREADING": True,
    }
    return openvino.Core().compile_model(path, "CPU", settings)


def load_runtimes(subject: Subject, threads: int) -> dict[str, Action]:
    """Each runtime's call that runs the model, after a check of its result."""
    calls = [
        partial(Session(subject.bundle, threads).run, subject.inputs),
        partial(onnxruntime_session(subject.path, threads).run, None, subject.inputs),
        partial(openvino_model(subject.path, threads), subject.inputs),
    ]
    for runtime, call in zip(RUNTIMES, calls, strict=True):
        subject.check(runtime, call()[0])
    return dict(zip(RUNTIMES, calls, strict=True))


def time_runtimes(subject: Subject, rounds: int, at_peak: float | None) -> Samples:
    """Every round times every runtime on one thread and on two, so all are comparable."""
    actions = {
        (runtime, threads): action
        for threads in THREADS
        for runtime, action in load_runtimes(subject, threads).items()
    }

    def measure() -> Samples:
        return dict(zip(actions, interleaved(list(actions.values()), rounds), strict=True))

    def check(times: Samples) -> list[str]:
        return [
            reason
            for name in RUNTIMES
            for reason in spread.impossibilities(name, times[name, 1], times[name, 2], at_peak)
        ]

    return spread.first_possible(subject.name, measure, check)


def print_leads(samples: dict[str, Samples], threads: int) -> None:
    leads = "speed-up over ONNX Runtime", "speed-up over the faster peer"
    header(THREADS[threads], *(f"{runtime}, ms" for runtime in RUNTIMES), *leads)
    table = []
    for name, times in samples.items():
        own, *peers = (times[runtime, threads] for runtime in RUNTIMES)
        table.append([spread.ratios(peer, own) for peer in (peers[0], spread.fastest(*peers))])
        medians = (figure(statistics.median(each)) for each in (own, *peers))
        row(name, *medians, *map(spread.median, table[-1]))
    means = map(spread.geometric_mean, zip(*table, strict=True))
    row("geometric mean", *[""] * len(RUNTIMES), *means)


def compare_runs(subjects: list[Subject], rounds: int) -> dict[str, list[float | None]]:
    """Returns each runtime's median milliseconds on one thread, for each model."""
    peak = max(peaks().values(), default=None)
    at_peak = {each.name: peak and operations_of(each.bundle) / peak / 1e6 for each in subjects}
    samples = {each.name: time_runtimes(each, rounds, at_peak[each.name]) for each in subjects}
    for threads in THREADS:
        print_leads(samples, threads)
    shares = [f"Kiln's share of one thread's {peak:.0f} GFLOP/s"] if peak else []
    header("speed-up from a second thread", *RUNTIMES, *shares)
    for name, times in samples.items():
        gains = (spread.median(spread.ratios(times[each, 1], times[each, 2])) for each in RUNTIMES)
        share = (at_peak[name] or 0) / statistics.median(times["Kiln", 1])
        row(name, *gains, *(f"{share:.0%}" for _ in shares))
    return {
        runtime: [statistics.median(times[runtime, 1]) for times in samples.values()]
        for runtime in RUNTIMES
    }


def print_peer_compilers(subjects: list[Subject], peers: list[str]) -> None:
    header("one thread", *(f"{peer}, ms" for peer in peers))
    for subject in subjects:
        row(subject.name, *(figure(subject.peers[peer].milliseconds) for peer in peers))


def first_result_milliseconds(subject: Subject) -> list[float]:
    actions = [
        lambda: Session(subject.bundle).run(subject.inputs),
        lambda: onnxruntime_session(subject.path, 1).run(None, subject.inputs),
    ]
    tries = [[1e3 * seconds_of(action) for action in actions] for _ in range(LOADS)]
    return [statistics.median(column) for column in zip(*tries, strict=True)]


def compare_loading(subjects: list[Subject]) -> None:
    header("load and run once", "Kiln, ms", "ONNX Runtime, ms", "speed-up")
    ratios: list[float | None] = []
    for subject in subjects:
        own, peer = first_result_milliseconds(subject)
        ratios.append(peer / own)
        row(subject.name, *map(figure, (own, peer, peer / own)))
    row("geometric mean", "", "", mean_of(ratios))


def measure_matmul(rounds: int, scratch: Path) -> None:
    size = 2048
    path, bundle = scratch / "matmul.onnx", scratch / "matmul.kiln"
    inputs, expected = generated_models.write_matmul(path, size)
    header(f"product of two {size} x {size} matrices", "GFLOP/s", "FMA peak", "share of the peak")
    for target, peak in peaks().items():
        compile_model(path, bundle, "--target", target, "--store", scratch / "matmul")
        run = partial(Session(bundle).run, inputs)
        if not relative_error(expected, run()[0]) <= TOLERANCE:
            sys.exit(f"the matmul for {target} is wrong")
        rate = 2 * size**3 / statistics.median(interleaved([run], rounds)[0]) / 1e6
        row(target, figure(rate), figure(peak), f"{rate / peak:.0%}")


def compare_open_dimensions(path: Path, rounds: int, scratch: Path) -> None:
    store = ["--store", str(scratch / "open")]
    compile_model(path, scratch / "open.kiln", *store)
    any_size = Session(scratch / "open.kiln")
    shapes = [(1, 1), (1, 3), (1, 16), (1, 128), (1, 512), (3, 77), (8, 1), (8, 128), (8, 512)]
    header("MiniLM, batch x length", "time with open dimensions / time with fixed ones")
    for shape in shapes:
        inputs = models.minilm_inputs(*shape)
        compile_model(path, scratch / "fixed.kiln", *store, *shape_flags(inputs))
        fixed = Session(scratch / "fixed.kiln")
        if not relative_error(fixed.run(inputs)[0], any_size.run(inputs)[0]) <= TOLERANCE:
            sys.exit(f"the open and the fixed bundle differ at {shape}")
        times = interleaved([partial(any_size.run, inputs), partial(fixed.run, inputs)], rounds)
        row(f"{shape[0]} x {shape[1]}", spread.median(spread.ratios(*times)))
