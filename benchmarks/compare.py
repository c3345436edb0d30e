"""Measures Kiln beside its peers in one run, and prints Markdown tables.

Run it with benchmarks/run. Every output is checked before it is timed.
"""

import argparse
import tempfile
from pathlib import Path

import chart
import compile_times
import models
import precisions
import run_times
from peer_compilers import PEERS
from subjects import Subject

PARTS = ["runs", "precisions", "fleet", "memory", "shapes"]


def measure(arguments: argparse.Namespace, scratch: Path) -> None:
    exports = {name: models.export(name, arguments.models) for name in arguments.names}
    subjects = [Subject(name, path, scratch) for name, path in exports.items()]
    peers = arguments.peers
    if "AOTInductor" in peers:  # Fills its cache of compiled headers.
        warm_up = Subject("resnet18", models.export("resnet18", arguments.models), scratch / "warm")
        warm_up.ask_peer("AOTInductor", warm_up.path)
    for subject in subjects:
        for peer in peers:
            subject.measure_peer(peer)
    cold = compile_times.compare_compiles(subjects, peers)
    if "runs" in arguments.parts:
        one = run_times.compare_runs(subjects, peers, 1, arguments.rounds)
        run_times.compare_runs(subjects, peers, 2, arguments.rounds)
        run_times.compare_loading(subjects)
        if arguments.chart:
            compiles = {"Kiln": list[float | None](cold.values())} | {
                peer: [subject.peers[peer].seconds for subject in subjects] for peer in peers
            }
            runs = {
                system: list[float | None](times[i] for times in one.values())
                for i, system in enumerate(["Kiln", "ONNX Runtime", "OpenVINO"])
            }
            panels = {"cold compile, seconds": compiles, "run on one thread, milliseconds": runs}
            chart.draw(list(cold), panels, arguments.chart)
    if "precisions" in arguments.parts:
        precisions.compare_precisions(subjects, arguments.rounds, scratch)
    if "shapes" in arguments.parts:
        run_times.measure_matmul(scratch)
        compile_times.measure_edits(scratch)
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
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--chart", type=Path, metavar="FILE.svg")
    with tempfile.TemporaryDirectory() as scratch:
        measure(parser.parse_args(), Path(scratch))


if __name__ == "__main__":
    main()
