"""Times the field fleet beside ONNX Runtime, on one thread.

Run it with `benchmarks/run field`. Each model is compiled as it is, and again with the shapes of
each case fixed. Outputs are checked before they are timed. Both runtimes are called through their
Python APIs, in interleaved turns.
"""

import argparse
import statistics
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import onnxruntime

import field_fleet
import spread
import tables
import timing
from kiln_python import compile_model, kiln, shape_flags


@dataclass
class Row:
    name: str
    peer_milliseconds: float
    milliseconds: float
    lead: spread.Estimate  # ONNX Runtime's time over Kiln's.
    cost_of_open: spread.Estimate  # The time as exported over the time with fixed shapes.


def measure(name: str, path: Path, scratch: Path, flags: list[str], rounds: int) -> Iterator[Row]:
    def runs_of(model: Path, inputs: dict[str, field_fleet.Array]) -> list[Callable[[], Any]]:
        """Returns a run of ONNX Runtime, and runs of Kiln with open and with fixed shapes."""
        sessions = [field_fleet.peer_session(model)]
        for more in [], shape_flags(inputs):
            bundle = scratch / "model.kiln"
            compile_model(model, bundle, "--store", scratch / "store", *flags, *more)
            sessions.append(kiln.load(bundle, threads=1))
            bundle.unlink()
        return [partial(each.run, None, inputs) for each in sessions]

    judged = field_fleet.judged_path(path)
    for case, inputs in field_fleet.cases_of(path).items():
        runs = runs_of(judged, inputs)
        expected = field_fleet.as_arrays(runs[0]())
        if not all(field_fleet.FLEET[name].judge(expected, run()) <= 1 for run in runs[1:]):
            raise AssertionError(f"{name} is wrong on the case {case}")
        theirs, opened, fixed = timing.interleaved(
            runs if judged == path else runs_of(path, inputs), rounds
        )
        yield Row(
            f"{name} {case}",
            statistics.median(theirs),
            statistics.median(opened),
            spread.median(spread.ratios(theirs, opened)),
            spread.median(spread.ratios(opened, fixed)),
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    field_fleet.add_arguments(parser)
    parser.add_argument("--rounds", type=int, default=spread.LEAST_ROUNDS)
    parser.add_argument("--target", default="host")
    arguments = parser.parse_args()
    paths = field_fleet.chosen_paths(arguments)
    peer = f"ONNX Runtime {onnxruntime.__version__}"
    tables.header("model and case", f"{peer}, ms", "Kiln, ms", "Kiln's lead", "open over fixed")
    rows = []
    for name, path in paths.items():
        with tempfile.TemporaryDirectory(dir=arguments.folder) as scratch:
            for row in measure(
                name, path, Path(scratch), ["--target", arguments.target], arguments.rounds
            ):
                tables.row(
                    row.name,
                    f"{row.peer_milliseconds:.4g}",
                    f"{row.milliseconds:.4g}",
                    row.lead,
                    row.cost_of_open,
                )
                rows.append(row)
    worst = min(rows, key=lambda row: row.lead.value)
    dearest = max(rows, key=lambda row: row.cost_of_open.value)
    lead = tables.mean_of([row.lead.value for row in rows])
    cost = tables.mean_of([row.cost_of_open.value for row in rows])
    print(f"\nOver {len(rows)} cases, the geometric mean of the lead is {lead}.")
    print(f"The least is {worst.lead}, for {worst.name}.")
    print(f"Open shapes cost {cost} times fixed ones, and most for {dearest.name}.")


if __name__ == "__main__":
    main()
