"""Times the field fleet beside ONNX Runtime, on one thread.

Run it with `benchmarks/run field`. Each model is compiled as it is, and again with the shapes of
each case fixed. Outputs are checked before they are timed. Both runtimes are called through their
Python APIs, in interleaved turns.
"""

import argparse
import fnmatch
import statistics
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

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
    def session(*more: str) -> kiln.Session:
        bundle = scratch / ("fixed.kiln" if more else "open.kiln")
        compile_model(path, bundle, "--store", scratch / "store", *flags, *more)
        return kiln.load(bundle, threads=1)

    peer, as_exported = field_fleet.peer_session(path), session()
    for case, inputs in field_fleet.cases_of(path).items():
        sessions = [peer, as_exported, session(*shape_flags(inputs))]
        actions = [partial(each.run, None, inputs) for each in sessions]
        expected = field_fleet.as_arrays(actions[0]())
        if any(field_fleet.FLEET[name].judge(expected, run()) > 1 for run in actions[1:]):
            raise AssertionError(f"{name} is wrong on the case {case}")
        theirs, opened, fixed = timing.interleaved(actions, rounds)
        yield Row(f"{name} {case}", statistics.median(theirs), statistics.median(opened),
                  spread.median(spread.ratios(theirs, opened)), spread.median(spread.ratios(opened, fixed)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("patterns", nargs="*", default=["*"], metavar="PATTERN")
    parser.add_argument("--folder", type=Path, default=field_fleet.DEFAULT_FOLDER)
    parser.add_argument("--rounds", type=int, default=spread.LEAST_ROUNDS)
    parser.add_argument("--target", default="host")
    arguments = parser.parse_args()
    paths = {
        name: field_fleet.model_path(name, arguments.folder)
        for name in field_fleet.FLEET
        if any(fnmatch.fnmatch(name, pattern) for pattern in arguments.patterns)
    }
    peer = f"ONNX Runtime {onnxruntime.__version__}"
    tables.header("model and case", f"{peer}, ms", "Kiln, ms", "Kiln's lead", "open over fixed")
    rows = []
    for name, path in paths.items():
        with tempfile.TemporaryDirectory(dir=arguments.folder) as scratch:
            for row in measure(name, path, Path(scratch), ["--target", arguments.target], arguments.rounds):
                tables.row(row.name, f"{row.peer_milliseconds:.4g}", f"{row.milliseconds:.4g}", row.lead, row.cost_of_open)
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
