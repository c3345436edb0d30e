"""Measures Kiln beside its peers in one run, and prints Markdown tables.

Run it with benchmarks/run. Every output is checked before it is timed.
"""

import argparse
import os
import sys
import tempfile
from pathlib import Path

import arithmetic
import chart
import compile_times
import models
import precisions
import run_times
import spread
from kiln_python import compile_model
from peer_compilers import PEERS
from subjects import Subject

PARTS = ["runs", "arithmetic", "compiles", "loading", "precisions", "shapes", "memory", "fleet"]


def measure_peers(subjects: list[Subject], peers: list[str], exports: Path, scratch: Path) -> None:
    if "AOTInductor" in peers:  # Fills its cache of compiled headers.
        warm_up = Subject("resnet18", models.export("resnet18", exports), scratch / "warm")
        warm_up.ask_peer("AOTInductor", warm_up.path)
    for subject in subjects:
        for peer in peers:
            subject.measure_peer(peer)


def measure(arguments: argparse.Namespace, scratch: Path) -> None:
    exports = {name: models.export(name, arguments.models) for name in arguments.names}
    subjects = [Subject(name, path, scratch) for name, path in exports.items()]
    for subject in subjects:
        compile_model(subject.path, subject.bundle, "--store", scratch / "store")
    os.sync()
    peers = arguments.peers
    panels: dict[str, chart.Series] = {}
    if "runs" in arguments.parts:
        runs = run_times.compare_runs(subjects, arguments.rounds)
        panels["run on one thread, milliseconds"] = runs
    if "arithmetic" in arguments.parts:
        arithmetic.compare_flags(subjects, arguments.rounds, scratch)
        arithmetic.measure_errors(scratch)
    if "compiles" in arguments.parts or "fleet" in arguments.parts:
        measure_peers(subjects, peers, arguments.models, scratch)
    if "compiles" in arguments.parts:
        cold = compile_times.compare_compiles(subjects, peers)
        panels["cold compile, seconds"] = {"Kiln": list[float | None](cold.values())} | {
            peer: [subject.peers[peer].seconds for subject in subjects] for peer in peers
        }
        if peers:
            run_times.print_peer_compilers(subjects, peers)
    if arguments.chart and panels:
        chart.draw(list(exports), panels, arguments.chart)
    if "loading" in arguments.parts:
        run_times.compare_loading(subjects)
    if "precisions" in arguments.parts:
        precisions.compare_precisions(subjects, arguments.rounds, scratch)
    if "shapes" in arguments.parts:
        run_times.measure_matmul(arguments.rounds, scratch)
        compile_times.measure_edits(scratch)
        compile_times.measure_start(scratch)
        minilm = models.export("minilm", arguments.models)
        run_times.compare_open_dimensions(minilm, arguments.rounds, scratch)
    if "memory" in arguments.parts:
        compile_times.measure_memory(subjects, scratch)
    if "fleet" in arguments.parts:
        compile_times.compare_fleet(subjects, scratch)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=models.FLEET, metavar="MODEL")
    parser.add_argument(
        "--models", type=Path, default=models.DEFAULT_FOLDER, help="for the exports"
    )
    parser.add_argument("--peers", nargs="*", choices=PEERS, default=list(PEERS))
    parser.add_argument("--parts", nargs="*", choices=PARTS, default=PARTS)
    parser.add_argument("--rounds", type=int, default=15, help="of interleaved timing")
    parser.add_argument("--chart", type=Path, metavar="FILE.svg")
    arguments = parser.parse_args()
    if arguments.rounds < spread.LEAST_ROUNDS:
        parser.error(f"an interval needs at least {spread.LEAST_ROUNDS} rounds")
    with tempfile.TemporaryDirectory() as scratch:
        try:
            measure(arguments, Path(scratch))
        except spread.ImpossibleTimes as error:
            sys.exit(str(error))


if __name__ == "__main__":
    main()
