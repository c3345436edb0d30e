"""Compiles the reference fleet for GPUs beside IREE, and prints a Markdown table. It needs no GPU.

Run it with benchmarks/run cuda. No result is run here; tools/gpu_kit does that.
"""

import argparse
import re
import statistics
import subprocess
import tempfile
from functools import partial
from pathlib import Path

import models
from kiln_python import KILN, compile_model
from subjects import Subject
from tables import figure, header, mean_of, row
from timing import seconds_of

TARGETS = ["cuda-sm_80", "cuda-sm_90"]
TRIES = 3


def registers_and_spills(bundle: Path) -> list[tuple[int, int]]:
    text = subprocess.check_output([KILN, "inspect", bundle], text=True)
    return [(int(a), int(b)) for a, b in re.findall(r"(\d+) registers, (\d+) bytes spilled", text)]


def cold_seconds(subject: Subject, target: str) -> float:
    times = []
    for attempt in range(TRIES):
        subject.bundle.unlink(missing_ok=True)
        flags = "--target", target, "--store", subject.folder / f"{target}-{attempt}"
        times.append(seconds_of(partial(compile_model, subject.path, subject.bundle, *flags)))
    return statistics.median(times)


def measure(subject: Subject) -> float | None:
    times, kernels = [], []
    for target in TARGETS:
        times.append(cold_seconds(subject, target))
        kernels += registers_and_spills(subject.bundle)
    (subject.folder / "IREE-CUDA").mkdir()
    peer = subject.ask_peer("IREE-CUDA", subject.path)
    ratio = peer and peer / times[0]
    most_registers = max(registers for registers, _ in kernels)
    spilling = sum(spilled > 0 for _, spilled in kernels)
    row(subject.name, *map(figure, [*times, peer, ratio]), most_registers, spilling)
    return ratio


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=models.FLEET, metavar="MODEL")
    parser.add_argument(
        "--models", type=Path, default=models.DEFAULT_FOLDER, help="for the exports"
    )
    arguments = parser.parse_args()
    exports = {name: models.export(name, arguments.models) for name in arguments.names}
    columns = (
        "IREE, sm_80",
        "speed-up over IREE",
        "most registers in a kernel",
        "kernels that spill",
    )
    own = (f"Kiln, {target.removeprefix('cuda-')}" for target in TARGETS)
    header("cold compile, s", *own, *columns)
    ratios = []
    for name, path in exports.items():
        with tempfile.TemporaryDirectory() as scratch:
            ratios.append(measure(Subject(name, path, Path(scratch))))
    row("geometric mean", "", "", "", mean_of(ratios), "", "")


if __name__ == "__main__":
    main()
