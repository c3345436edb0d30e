"""Times thirty architectures with open dimensions, beside ONNX Runtime and OpenVINO.

Run it with benchmarks/run other-models. Every output is checked before it is timed.
"""

import argparse
import statistics
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np

import architectures
import models
import spread
from kiln_python import TOLERANCE, Session, compile_model, relative_error
from run_times import openvino_model
from subjects import onnxruntime_session
from tables import figure, header, row
from timing import interleaved

FORMS = {"default": [], "with both flags": ["--winograd", "--strassen"]}


def measure(path: Path, rounds: int, scratch: Path) -> list[list[float]]:
    """Prints the model's row, and returns the speed-ups of each form in each round."""
    inputs = dict(np.load(path.with_suffix(".npz")))
    calls = [
        partial(onnxruntime_session(path, 1).run, None, inputs),
        partial(openvino_model(path, 1), inputs),
    ]
    for number, flags in enumerate(FORMS.values()):
        compile_model(path, scratch / f"{number}.kiln", "--store", scratch / "store", *flags)
        calls.append(partial(Session(scratch / f"{number}.kiln").run, inputs))
    expected = calls[0]()[0]
    if not all(relative_error(expected, call()[0]) <= TOLERANCE for call in calls):
        sys.exit(f"the results for {path.stem} differ")
    times = interleaved(calls, rounds)
    leads = [spread.ratios(spread.fastest(*times[:2]), own) for own in times[2:]]
    row(
        path.stem,
        *(figure(statistics.median(each)) for each in times[:3]),
        *map(spread.median, leads),
    )
    return leads


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=architectures.NAMES, metavar="MODEL")
    parser.add_argument(
        "--models", type=Path, default=models.DEFAULT_FOLDER, help="for the exports"
    )
    parser.add_argument("--rounds", type=int, default=8, help="of interleaved timing")
    arguments = parser.parse_args()
    paths = [architectures.export(name, arguments.models) for name in arguments.names]
    header(
        "one thread",
        "ONNX Runtime, ms",
        "OpenVINO, ms",
        "Kiln, ms",
        *(f"speed-up, {form}" for form in FORMS),
    )
    with tempfile.TemporaryDirectory() as scratch:
        table = [measure(path, arguments.rounds, Path(scratch)) for path in paths]
    row("geometric mean", "", "", "", *map(spread.geometric_mean, zip(*table, strict=True)))


if __name__ == "__main__":
    main()
