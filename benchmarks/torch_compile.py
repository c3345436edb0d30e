"""Compares Kiln's backend for `torch.compile` with Inductor, on the reference fleet.

Each measurement runs in a fork of a process that has built the model and has compiled nothing.
"""

import argparse
import ctypes
import multiprocessing
import os
import statistics
import sys
import tempfile
import time
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import torch

import models
import spread
from kiln_python import TOLERANCE, relative_error
from tables import figure, header, mean_of, row
from timing import Action, interleaved

T = TypeVar("T")

# Freezing folds the weights and packs them for oneDNN and MKL. Without it, Inductor caches more.
KILN, FROZEN, UNFROZEN, DYNAMO = "Kiln", "Inductor", "Inductor without freezing", "Dynamo alone"
STARTERS = [KILN, FROZEN, UNFROZEN, DYNAMO]
TURN_SECONDS = 0.2


def keep_freed_memory() -> None:
    """Stops glibc from returning memory, or PyTorch would fault its buffers in for every run."""
    trim_threshold, most_mappings = -1, -4
    ctypes.CDLL(None).mallopt(trim_threshold, 2**31 - 1)
    ctypes.CDLL(None).mallopt(most_mappings, 0)


def in_fork(function: Callable[[], T]) -> T:
    context = multiprocessing.get_context("fork")
    reader, writer = context.Pipe(duplex=False)
    process = context.Process(target=lambda: writer.send(function()))
    process.start()
    writer.close()
    result: T = reader.recv()
    process.join()
    return result


class Subject:
    def __init__(self, name: str) -> None:
        self.name = name
        self.module, inputs = models.module(name)
        self.inputs = tuple(inputs.values())

    def first_call(self, backend: str) -> tuple[Action, float]:
        """Returns the compiled call, and the seconds until its first result, which it checks."""
        start = time.perf_counter()
        if backend == KILN:
            import kiln.torch

            warnings.simplefilter("error", kiln.torch.FallbackWarning)
            compiled = torch.compile(self.module, backend=kiln.torch.backend)
        else:
            compiled = torch.compile(
                self.module, backend="eager" if backend == DYNAMO else "inductor"
            )
        with torch._inductor.config.patch(freezing=backend == FROZEN):
            result = compiled(*self.inputs)
        seconds = time.perf_counter() - start
        error = relative_error(self.module(*self.inputs).numpy(), result.numpy())
        if not error <= TOLERANCE:
            sys.exit(f"{backend}'s result for {self.name} is off by {error}")
        return partial(compiled, *self.inputs), seconds

    def start(self, backend: str, threads: int, is_warm: bool) -> float:
        torch.set_num_threads(threads)
        _, seconds = self.first_call(backend)
        if is_warm and backend == KILN:
            work = sys.modules["kiln.torch"].statistics()
            if work.exports or work.compiles or work.pytorch_runs:
                sys.exit(f"Kiln's start for {self.name} was not warm: {work}")
        if is_warm and backend in (FROZEN, UNFROZEN):
            counts = torch._dynamo.utils.counters["inductor"]
            if not counts["fxgraph_cache_hit"] or counts["fxgraph_cache_miss"]:
                print(f"{backend} missed its cache of graphs for {self.name}", file=sys.stderr)
        return seconds

    def run(self, threads: int, rounds: int) -> list[list[float]]:
        """Returns the milliseconds of Kiln, Inductor and eager PyTorch in each round."""
        torch.set_num_threads(threads)
        keep_freed_memory()
        actions = [self.first_call(backend)[0] for backend in (KILN, FROZEN)]
        with torch.compiler.set_stance("fail_on_recompile"):
            return interleaved([*actions, partial(self.module, *self.inputs)], rounds, TURN_SECONDS)

    def warm_starts(self, threads: int, rounds: int) -> list[list[float]]:
        """Returns the seconds of each of STARTERS in each round."""
        for backend in (KILN, FROZEN, UNFROZEN):
            in_fork(partial(self.start, backend, threads, False))
        table = [
            [in_fork(partial(self.start, backend, threads, True)) for backend in STARTERS]
            for _ in range(rounds)
        ]
        return [list(column) for column in zip(*table, strict=True)]


def compare_runs(names: list[str], threads: int, rounds: int) -> None:
    times = "Kiln, ms", "Inductor, ms", "eager, ms"
    header(f"threads: {threads}", *times, "speed-up over Inductor", "speed-up over eager")
    table = []
    for name in names:
        own, *peers = in_fork(partial(Subject(name).run, threads, rounds))
        table.append([spread.ratios(peer, own) for peer in peers])
        medians = (figure(statistics.median(each)) for each in (own, *peers))
        row(name, *medians, *map(spread.median, table[-1]))
    row("geometric mean", "", "", "", *map(spread.geometric_mean, zip(*table, strict=True)))


def compare_starts(names: list[str], threads: int, rounds: int) -> None:
    leads = [f"speed-up over {FROZEN}", f"over {UNFROZEN}", f"{FROZEN} / {DYNAMO}"]
    header("warm start", *(f"{backend}, s" for backend in STARTERS), *leads)
    table: list[list[Any]] = []
    for name in names:
        own, frozen, unfrozen, dynamo = times = Subject(name).warm_starts(threads, rounds)
        ratios = [
            spread.ratios(*pair) for pair in [(frozen, own), (unfrozen, own), (frozen, dynamo)]
        ]
        table.append([statistics.median(each) for each in ratios])
        ranges = (spread.Estimate(statistics.median(x), min(x), max(x)) for x in ratios)
        row(name, *(figure(statistics.median(each)) for each in times), *ranges)
    row("geometric mean", *[""] * len(STARTERS), *map(mean_of, zip(*table, strict=True)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=models.FLEET, metavar="NAME")
    parser.add_argument("--threads", type=int, nargs="+", default=[1, 2])
    parser.add_argument("--rounds", type=int, default=10, help="of runs, or 0 for none")
    parser.add_argument("--starts", type=int, default=3, help="for each backend, or 0 for none")
    parser.add_argument("--caches", type=Path, help="keep what was compiled in this folder")
    arguments = parser.parse_args()
    torch.set_num_threads(1)  # OpenMP's threads would not survive a fork.
    with tempfile.TemporaryDirectory() as scratch, torch.no_grad():
        caches = (arguments.caches or Path(scratch)).absolute()
        os.environ["TORCHINDUCTOR_CACHE_DIR"] = str(caches / "inductor")
        os.environ["KILN_TORCH_CACHE"] = str(caches / "kiln")
        for threads in arguments.threads if arguments.rounds else ():
            compare_runs(arguments.names, threads, arguments.rounds)
        if arguments.starts:
            compare_starts(arguments.names, arguments.threads[-1], arguments.starts)


if __name__ == "__main__":
    main()
