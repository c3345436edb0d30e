"""How Kiln would scale to many cores, by simulation, and what a small launch costs.

Run it with benchmarks/run cores.
"""

import argparse
import statistics
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import onnx
import torch

import models
from graph_builder import GraphBuilder
from kiln_python import KILN, Session, compile_model
from run_times import json_of
from tables import figure, header, row
from timing import interleaved

CORES = [16, 64]
BATCHES = [1, 8]
SIMULATIONS = 3
LAUNCHES = 200
THREADS = [1, 2, 16, 64]


def export(name: str, batch: int, folder: Path) -> Path:
    path = folder / f"{name}-{batch}.onnx"
    if batch == 1:
        return models.export(name, folder)
    if not path.exists():
        module, inputs = models.module(name)
        repeated = tuple(torch.cat([each] * batch) for each in inputs.values())
        torch.onnx.export(
            module, repeated, path, input_names=list(inputs), opset_version=20, verbose=False
        )
    return path


def simulate(name: str, batch: int, exports: Path, scratch: Path) -> None:
    bundle = scratch / "model.kiln"
    compile_model(export(name, batch, exports), bundle, "--store", scratch / "store")
    inputs = []
    for key, array in np.load(models.export(name, exports).with_suffix(".npz")).items():
        np.save(scratch / f"{key}.npy", np.concatenate([array] * batch))
        inputs.append(f"--input={key}={scratch / key}.npy")
    cells = []
    for cores in CORES:
        flags = [*inputs, "--runs=1", "--threads=1", f"--simulate={cores}", "--json"]
        runs = [json_of(KILN, "bench", bundle, *flags) for _ in range(SIMULATIONS)]
        shares = [run["simulation"]["efficiency"] for run in runs]
        cells.append(f"{statistics.median(shares):.0%} ({min(shares):.0%} to {max(shares):.0%})")
    row(f"{name}, batch {batch}", *cells)


def measure_launches(rounds: int, scratch: Path) -> None:
    """Each launch is a product of 24 rows, whose number is open, with a 16 x 16 matrix."""
    g = GraphBuilder(np.random.default_rng(0))
    x = g.input(g.normal(24, 16), 0)
    for _ in range(LAUNCHES):
        x = g("Tanh", g("MatMul", x, g.normal(16, 16)))
    case = g.case(x)
    onnx.save(case.opened, scratch / "chain.onnx")
    compile_model(scratch / "chain.onnx", scratch / "chain.kiln", "--store", scratch / "store")
    calls = [partial(Session(scratch / "chain.kiln", n).run, case.inputs) for n in THREADS]
    times = 1e3 / LAUNCHES * np.array(interleaved(calls, rounds))
    header("threads", "µs for a small launch", "more than on one thread")
    for threads, own in zip(THREADS, times, strict=True):
        more = own - times[0]
        row(
            threads,
            figure(np.median(own)),
            f"{np.median(more):.2f} ({more.min():.2f} to {more.max():.2f})",
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=["resnet50", "bert"], metavar="MODEL")
    parser.add_argument(
        "--models", type=Path, default=models.DEFAULT_FOLDER, help="for the exports"
    )
    parser.add_argument("--rounds", type=int, default=15, help="of interleaved timing")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        header("simulated efficiency", *(f"{cores} cores" for cores in CORES))
        for name in arguments.names:
            for batch in BATCHES:
                simulate(name, batch, arguments.models, Path(scratch))
        measure_launches(arguments.rounds, Path(scratch))


if __name__ == "__main__":
    main()
