"""Compares no schedule, the rules and tuning over the reference fleet, and prints Markdown tables.

Run it with benchmarks/run tuning.
"""

import argparse
import copy
import json
import os
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnx

import models
import spread
from kiln_python import KILN, Session, compile_model
from peer_compilers import Job, Runner, load_tvm
from run_times import operations_of, peaks
from subjects import Subject, onnxruntime_session, save
from tables import figure, header, row
from timing import interleaved, seconds_of

BESIDE_TVM = ["minilm", "resnet18"]
CONVOLUTIONAL = "efficientnet_b0"
PARTS = {"fleet": models.FLEET, "tvm": BESIDE_TVM, "relative": [CONVOLUTIONAL]}
ROUNDS = 15


def tune(subjects: Sequence[Subject], store: Path, seconds: float) -> dict[str, Any]:
    report = store.with_suffix(".json")
    fleet = store.with_suffix(".toml")
    fleet.write_text(
        "".join(
            f"[[model]]\nname = {json.dumps(each.name)}\npath = {json.dumps(str(each.path))}\n"
            for each in subjects
        )
    )
    flags: list[str | Path] = ["--store", store, "--report", report, f"--budget={seconds}s"]
    subprocess.run([KILN, "tune", fleet, "--quiet", *flags], check=True)
    return dict(json.loads(report.read_text()))


def session_of(subject: Subject, name: str, store: Path, *flags: str, threads: int = 1) -> Session:
    bundle = subject.folder / f"{name}.kiln"
    compile_model(subject.path, bundle, "--store", store, *flags)
    return Session(bundle, threads)


def times_of(subject: Subject, sessions: Sequence[Session], *peers: Runner) -> list[list[float]]:
    """The milliseconds of each in each round, after a check of its result."""

    def run(session: Session) -> np.ndarray:
        return session.run(subject.inputs)[0]

    actions: list[Runner] = [*(partial(run, session) for session in sessions), *peers]
    for number, action in enumerate(actions):
        subject.check("Kiln" if number < len(sessions) else "TVM", action())
    return interleaved(actions, ROUNDS)


def median_of(times: spread.Times) -> str:
    return figure(statistics.median(times))


def speed_up(before: spread.Times, after: spread.Times) -> spread.Estimate:
    return spread.median(spread.ratios(before, after))


def unscheduled_milliseconds(subject: Subject, store: Path) -> float:
    """Of one run, which takes seconds."""
    session, results = session_of(subject, "none", store, "--schedule=none"), []
    seconds = seconds_of(lambda: results.extend(session.run(subject.inputs)))
    subject.check("Kiln", results[0])
    return 1e3 * seconds


def compare_fleet(subjects: Sequence[Subject], store: Path, seconds: float) -> None:
    report = tune(subjects, store, seconds)
    header("kernels", "measured", "improved", "candidates", "seconds", "the tuner's own estimate")
    row(
        *report["kernels"].values(),
        report["candidates"],
        figure(report["seconds"]),
        figure(report["speedup"]),
    )
    peak = max(max(peaks().values()) for _ in range(3))
    header(
        "one thread",
        *(f"{name}, ms" for name in ("no schedule", "rules", "tuned")),
        "speed-up from tuning",
        "speed-up on two threads",
        f"tuned, share of {peak:.0f} GFLOP/s",
    )
    gains, shares = [], []
    for subject in subjects:
        sessions = [
            session_of(subject, "rules", store, "--tuning=none"),
            session_of(subject, "tuned", store),
        ]
        bundles = [subject.folder / f"{name}.kiln" for name in ("rules", "tuned")]
        sessions += [Session(bundle, 2) for bundle in bundles]
        rules, tuned, *on_two = times_of(subject, sessions)
        gains.append([spread.ratios(rules, tuned), spread.ratios(*on_two)])
        shares.append(operations_of(bundles[1]) / 1e6 / peak / statistics.median(tuned))
        row(
            subject.name,
            figure(unscheduled_milliseconds(subject, store)),
            *map(median_of, (rules, tuned)),
            *map(spread.median, gains[-1]),
            f"{shares[-1]:.0%}",
        )
    one, two = map(spread.geometric_mean, zip(*gains, strict=True))
    after = statistics.geometric_mean(shares)
    row("geometric mean", "", "", "", one, two, f"{after:.1%}")
    before = after / one.value
    print(f"\nTuning closes {(after - before) / (1 - before):.0%} of the rules' gap to the peak.")


def compare_relative(subject: Subject, store: Path, operator: str) -> None:
    """A model that was never tuned: a tuned one up to its middle `operator`, with other weights."""
    model = onnx.load(subject.fine_tune(1, subject.folder / "relative"))
    cuts = [node.output[0] for node in model.graph.node if node.op_type == operator]
    names = [port.name for port in model.graph.input], [cuts[len(cuts) // 2]]
    half = onnx.utils.Extractor(onnx.shape_inference.infer_shapes(model)).extract_model(*names)
    path = save(half, subject.folder / "half/model.onnx")
    subject = copy.copy(subject)
    subject.path, subject.expected = path, onnxruntime_session(path, 0).run(None, subject.inputs)[0]
    sessions = [
        session_of(subject, "rules", store, "--tuning=none"),
        session_of(subject, "tuned", store),
    ]
    rules, tuned = times_of(subject, sessions)
    header("never tuned", "rules, ms", "with the records, ms", "speed-up")
    row(
        f"half of {subject.name}, retrained",
        *map(median_of, (rules, tuned)),
        speed_up(rules, tuned),
    )


def tune_with_tvm(subject: Subject, folder: Path, seconds: float) -> float:
    """Returns the seconds that it took. A folder that has the result is left as it is."""
    took = folder / "seconds"
    if not took.exists():
        folder.mkdir(parents=True, exist_ok=True)
        script = Path(__file__).with_name("meta_schedule.py")
        command: list[str | Path] = [sys.executable, script, subject.path, folder, str(seconds)]
        took.write_text(subprocess.check_output(command, text=True).split()[-1])
    np.savez(folder / "inputs.npz", **subject.inputs)
    return float(took.read_text())


def compare_with_tvm(subjects: Sequence[Subject], work: Path, seconds: float) -> None:
    # TVM would pin this thread, and so every process that it starts later, to one core.
    os.environ["TVM_BIND_THREADS"] = "0"
    tuning = "seconds of tuning"
    header("one thread, ms", "rules", "tuned", tuning, "TVM, tuned", tuning, "speed-up over TVM")
    for subject in subjects:
        peer_seconds = tune_with_tvm(subject, work / subject.name, seconds)
        store = subject.folder / "alone"
        report = tune([subject], store, seconds)
        sessions = [
            session_of(subject, "rules", store, "--tuning=none"),
            session_of(subject, "tuned", store),
        ]
        run_peer = load_tvm(Job(subject.name, subject.path, work / subject.name, False), 1)
        rules, tuned, peer = times_of(subject, sessions, run_peer)
        own = median_of(rules), median_of(tuned), figure(report["seconds"])
        row(subject.name, *own, median_of(peer), figure(peer_seconds), speed_up(peer, tuned))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS))
    parser.add_argument("--budget", type=float, default=600, help="seconds for each run of tuning")
    parser.add_argument("--tvm-results", type=Path, help="a folder that keeps what TVM has tuned")
    arguments = parser.parse_args()
    names = [name for name in models.FLEET if any(name in PARTS[part] for part in arguments.parts)]
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        subjects = {
            name: Subject(name, models.export(name, models.DEFAULT_FOLDER), scratch)
            for name in names
        }
        if "tvm" in arguments.parts:
            beside = [subjects[name] for name in BESIDE_TVM]
            compare_with_tvm(beside, arguments.tvm_results or scratch / "tvm", arguments.budget)
        if "fleet" in arguments.parts:
            store = scratch / "store"
            compare_fleet(list(subjects.values()), store, arguments.budget)
            compare_relative(subjects["bert"], store, "Softmax")
        if "relative" in arguments.parts:
            subject = subjects[CONVOLUTIONAL]
            tune([subject], subject.folder / "alone", arguments.budget)
            compare_relative(subject, subject.folder / "alone", "Conv")


if __name__ == "__main__":
    main()
