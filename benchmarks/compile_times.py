"""The tables of compile time and memory."""

import hashlib
import os
import shutil
import statistics
import subprocess
import sys
from collections.abc import Iterable
from functools import partial
from pathlib import Path

import generated_models
from footprint import peak_bytes
from kiln_python import KILN, Session, compile_model, compile_models
from subjects import Subject, files_of
from tables import figure, header, mean_of, row
from timing import seconds_of

TRIES = 5
FINE_TUNES = 10


def hash_files(paths: Iterable[Path], copy: Path | None = None) -> None:
    """With `copy`, this is the floor of a compile: it writes and hashes as many bytes too."""
    buffer = memoryview(bytearray(1 << 18))
    for path in paths:
        read, written = hashlib.sha256(), hashlib.sha256()
        with path.open("rb", 0) as source, open(copy or os.devnull, "wb", 0) as target:
            while size := source.readinto(buffer):
                read.update(buffer[:size])
                if copy:
                    written.update(buffer[:size])
                    target.write(buffer[:size])
        if copy:
            copy.rename(copy.with_name(f"{copy.name}-{path.name}"))


def floor_seconds(models: list[Path], scratch: Path) -> float:
    folder = scratch / "floor"
    folder.mkdir()
    files = [file for model in models for file in files_of(model)]
    seconds = seconds_of(partial(hash_files, files, folder / "copy"))
    shutil.rmtree(folder)
    return seconds


def compile_plainly(model: Path, bundle: Path, *flags: str | Path) -> None:
    """Without a report, and so without the digest of the bundle."""
    subprocess.run([KILN, "compile", "--quiet", model, "-o", bundle, *flags], check=True)


def time_model(subject: Subject) -> list[list[float]]:
    """Returns the tries of the floor and of hashing, and then those of four compiles: cold with a
    report, cold without one, with new weights, and with nothing changed."""
    folder = subject.folder / "compiles"
    tuned = subject.fine_tune(1, folder)
    os.sync()
    tries = []
    for attempt in range(TRIES):
        store = "--store", folder / f"store{attempt}"
        original = partial(compile_plainly, subject.path, subject.bundle, *store)
        retrained = tuned, folder / "tuned.kiln"
        subject.bundle.unlink(missing_ok=True)
        floor = floor_seconds([subject.path], folder)
        hashing = seconds_of(partial(hash_files, files_of(subject.path)))
        other_store = "--store", folder / f"reported{attempt}"
        reported = seconds_of(partial(compile_model, subject.path, subject.bundle, *other_store))
        subject.bundle.unlink()
        cold = seconds_of(original)
        if compile_model(*retrained, *other_store)["kernels"]["compiled"] != 0:
            sys.exit(f"new weights for {subject.name} made Kiln compile kernels")
        retrained[1].unlink()
        new_weights = seconds_of(partial(compile_plainly, *retrained, *store))
        retrained[1].unlink()
        tries.append([floor, hashing, reported, cold, new_weights, seconds_of(original)])
    shutil.rmtree(folder)
    subject.check("Kiln", Session(subject.bundle).run(subject.inputs)[0])
    return [list(column) for column in zip(*tries, strict=True)]


def compare_compiles(subjects: list[Subject], peers: list[str]) -> dict[str, float]:
    """Returns Kiln's cold times."""
    tries = {subject.name: time_model(subject) for subject in subjects}
    times = {name: [statistics.median(each) for each in own] for name, own in tries.items()}
    leads = ["speed-up over the fastest peer", "the same with a report"] * bool(peers)
    leads += ["speed-up over AOTInductor"] * ("AOTInductor" in peers)
    header("cold compile, s", "floor", "Kiln", "Kiln with a report", *peers, *leads)
    table = []
    for subject in subjects:
        floor, _, reported, cold, _, _ = times[subject.name]
        others = [subject.peers[peer].seconds for peer in peers]
        fastest = min(filter(None, others), default=None)
        inductor = dict(zip(peers, others, strict=True)).get("AOTInductor")
        pairs = [(fastest, cold), (fastest, reported), (inductor, cold)][: len(leads)]
        table.append([theirs and theirs / own for theirs, own in pairs])
        least, *_, most = sorted(tries[subject.name][3])
        own = f"{figure(cold)} ({figure(least)} to {figure(most)})"
        row(subject.name, figure(floor), own, *map(figure, [reported, *others, *table[-1]]))
    if peers:
        row("geometric mean", *[""] * (3 + len(peers)), *map(mean_of, zip(*table, strict=True)))
    columns = "new weights", "target for new weights", "nothing changed", "target for no change"
    header("warm compile, s", *columns)
    for name, (floor, hashing, _, _, tuned, unchanged) in times.items():
        row(name, *map(figure, (tuned, 1.5 * floor + 0.1, unchanged, hashing + 0.1)))
    return {name: own[3] for name, own in times.items()}


def compare_fleet(subjects: list[Subject], scratch: Path) -> None:
    """The peer is the fastest on each model, timed on two of its fine-tunes."""
    peer_seconds: list[float] = []
    for subject in subjects:
        if fastest := subject.fastest_peer():
            again = subject.peer_seconds_when_retrained(fastest[1])
            peer_seconds += [fastest[0] + (FINE_TUNES - 1) * again] if again else []
    peer = sum(peer_seconds) if len(peer_seconds) == len(subjects) else None
    folder = scratch / "fleet"
    paths = [s.fine_tune(seed, folder / "models") for s in subjects for seed in range(FINE_TUNES)]
    size = sum(file.stat().st_size for file in (folder / "models").iterdir())
    os.sync()
    floor = floor_seconds(paths, folder)
    os.sync()
    report = compile_models(folder / "models", "-o", folder / "out", "--store", folder / "store")
    if any(model["error"] for model in report["models"]):
        sys.exit("a model of the fleet failed")
    for subject in subjects:
        subject.check("Kiln", Session(folder / f"out/{subject.name}-0.kiln").run(subject.inputs)[0])
    shutil.rmtree(folder)
    own = report["seconds"]
    header("fleet", "floor, s", "Kiln, s", "fastest peers, s", "speed-up")
    cells = floor, own, peer, peer and peer / own
    row(f"{len(paths)} models, {size / 1e9:.1f} GB", *map(figure, cells))


def measure_memory(subjects: list[Subject], scratch: Path) -> None:
    header("cold compile, MB", "model's files", "largest tensor", "peak memory", "target")
    large = generated_models.write_large(scratch / "large/model.onnx")
    for name, path in [*((s.name, s.path) for s in subjects), ("generated", large)]:
        folder = scratch / "memory"
        flags = "-q", "-o", folder / "model.kiln", "--store", folder / "store"
        peak = peak_bytes([KILN, "compile", path, *flags], path.parent)
        size = sum(file.stat().st_size for file in files_of(path))
        largest = generated_models.largest_tensor_bytes(path)
        row(name, *(f"{n / 1e6:,.0f}" for n in (size, largest, peak, 300e6 + 2 * largest)))
        shutil.rmtree(folder)
    shutil.rmtree(large.parent)


def measure_start(scratch: Path) -> None:
    """Each command opens the store itself, since no coordinator is running."""
    path, store = scratch / "start.onnx", ["--store", str(scratch / "start-store")]
    generated_models.write_perceptron(path, [8, 8])
    compiling = ["compile", str(path), "-o", str(scratch / "start.kiln"), *store]
    header("command", "median of 20, ms", "least", "most")
    for name, words in [
        ("kiln --version", ["--version"]),
        ("a warm compile of one layer", compiling),
        ("kiln status", ["status", *store]),
    ]:
        run = partial(subprocess.run, [str(KILN), *words], capture_output=True, check=True)
        times = [1e3 * seconds_of(run) for _ in range(21)][1:]
        row(name, *map(figure, (statistics.median(times), min(times), max(times))))


def measure_edits(scratch: Path) -> None:
    """How the work follows the size of a model, and of a change to it."""
    path, bundle, store = scratch / "edit.onnx", scratch / "edit.kiln", scratch / "edit-store"

    def compiled(widths: list[int]) -> tuple[int, float]:
        generated_models.write_perceptron(path, widths)
        report = compile_model(path, bundle, "--store", store)
        return report["kernels"]["compiled"], report["seconds"]

    header("a perceptron", "kernels compiled", "seconds")
    widths = list(range(64, 64 + 21 * 16, 16))
    changed = [*widths[:10], 500, *widths[11:]]
    for name, each in [
        ("20 layers", widths),
        ("the same with one width changed", changed),
        ("30 nodes", [8] * 11),
        ("9,000 nodes", [8] * 3001),
        ("90,000 nodes", [8] * 30001),
    ]:
        kernels, seconds = compiled(each)
        row(name, kernels, figure(seconds))
