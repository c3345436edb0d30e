"""Measures what a fleet of fine-tunes costs. Run it with `benchmarks/run fine-tunes`."""

import argparse
import itertools
import os
import re
import shutil
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path

import huggingface_hub
import numpy as np
import safetensors.numpy
import safetensors.torch
import torch

import field_fleet
import forms
import models
import timing
from footprint import resident_bytes
from kiln_python import KILN, Session, kiln, relative_error, shape_flags
from peer_compilers import PEERS
from subjects import Subject
from tables import figure, header, row

PARTS = ["fleet", "nightly", "forms"]
TRIES = 3
UNITS = {"B": 1, "kB": 1e3, "MB": 1e6, "GB": 1e9}


def run(folder: Path, *words: str | Path) -> str:
    done = subprocess.run(
        [KILN, *words, "--store=store"], cwd=folder, capture_output=True, text=True
    )
    if done.returncode != 0:
        sys.exit(done.stderr)
    return done.stderr


def save_base(name: str, folder: Path) -> Path:
    if name.startswith("minilm"):
        repository = "sentence-transformers/all-MiniLM-L6-v2"
        return Path(huggingface_hub.hf_hub_download(repository, "model.safetensors"))
    folder.mkdir(parents=True, exist_ok=True)
    safetensors.torch.save_model(models.module(name)[0], str(folder / "base.safetensors"))
    return folder / "base.safetensors"


class Fleet:
    """Fine-tunes of BERT, as checkpoints of the tensors whose names hold `changed`."""

    def __init__(self, subject: Subject, folder: Path, count: int, changed: str) -> None:
        self.subject, self.folder, self.count = subject, folder, count
        base = safetensors.numpy.load_file(save_base("bert", folder))
        old = {name: tensor for name, tensor in base.items() if changed in name}
        (folder / "tuned").mkdir()
        for seed in range(count):
            generator = np.random.default_rng(seed)
            new = {
                name: x + generator.random(x.shape, np.float32) / 1000 for name, x in old.items()
            }
            safetensors.numpy.save_file(new, folder / f"tuned/{seed}.safetensors")
        used = sum(x.nbytes for name, x in base.items() if "pooler" not in name)
        self.distinct = used + (count - 1) * sum(x.nbytes for x in old.values())
        os.sync()

    def compile(self, *flags: str) -> float:
        weights = "--base-weights=base.safetensors", "--weights=tuned/*.safetensors"
        output = "-o", "out", "--shared-weights=out/weights"
        return timing.seconds_of(
            partial(run, self.folder, "compile", self.subject.path, *weights, *output, *flags)
        )

    def compile_cold(self) -> float:
        for name in ("out", "store"):
            shutil.rmtree(self.folder / name, ignore_errors=True)
        os.sync()
        return self.compile()

    def check(self, place: str) -> None:
        module, inputs = models.module("bert")
        for seed in (0, self.count - 1):
            module.load_state_dict(
                safetensors.torch.load_file(self.folder / f"tuned/{seed}.safetensors"), strict=False
            )
            with torch.no_grad():
                wanted = module(*inputs.values()).numpy()
            got = Session(self.folder / place / f"{seed}.kiln").run(
                {name: x.numpy() for name, x in inputs.items()}
            )[0]
            if not relative_error(wanted, got) < 1e-4:
                sys.exit(f"the fine-tune {seed} is off by {relative_error(wanted, got)}")

    def fetched_bytes(self) -> float:
        total = 0.0
        for seed in range(self.count):
            run(self.folder, "publish", f"out/{seed}.kiln", f"bert:{seed}")
            said = run(
                self.folder,
                "fetch",
                f"bert:{seed}",
                "-o",
                f"got/{seed}.kiln",
                "--shared-weights=got/weights",
            )
            size, unit = re.findall(r"([\d.]+) (\w+) received", said)[0]
            total += float(size) * UNITS[unit]
        return total


def disk_bytes(folder: Path) -> int:
    return sum(512 * path.stat().st_blocks for path in folder.rglob("*"))


def memory_bytes(bundles: list[Path], inputs: dict[str, np.ndarray]) -> tuple[int, int]:
    """What this process gains by loading the bundles, and by running each once too."""
    now = partial(resident_bytes, os.getpid(), Path("/nowhere"))
    before = now()
    sessions = [Session(bundle) for bundle in bundles]
    loaded = now()
    for session in sessions:
        session.run(inputs)
    return loaded - before, now() - before


def measure_fleet(subject: Subject, peers: list[str], folder: Path, count: int) -> None:
    fleet = Fleet(subject, folder, count, "layer.11.")
    own, estimates = [], {}
    for _, peer in itertools.zip_longest(range(TRIES), peers):
        own.append(fleet.compile_cold())
        if peer is not None:
            subject.measure_peer(peer)
            first, again = subject.peers[peer].seconds, subject.peer_seconds_when_retrained(peer)
            estimates[peer] = first and again and first + (count - 1) * again
    fleet.check("out")
    best = min(filter(None, estimates.values()), default=None)
    header(f"compiling {count} BERTs, s", "Kiln", *peers, "speed-up")
    leads = [figure(best and best / each) for each in (statistics.median(own), max(own), min(own))]
    times = [figure(each) for each in (statistics.median(own), min(own), max(own))]
    row(
        "last layer changed",
        "{} ({} to {})".format(*times),
        *map(figure, estimates.values()),
        "{} ({} to {})".format(*leads),
    )

    with ProcessPoolExecutor(1, get_context("spawn")) as fresh:
        loaded, used = fresh.submit(
            memory_bytes, sorted(folder.glob("out/*.kiln")), subject.inputs
        ).result()
    sizes = {"disk": disk_bytes(folder / "out"), "fetched": fleet.fetched_bytes()}
    sizes |= {"memory when all are loaded": loaded, "memory when each has also run": used}
    fleet.check("got")
    header(f"{count} BERTs with {fleet.distinct / 1e6:,.0f} MB of distinct weights", "MB", "share")
    for name, size in sizes.items():
        row(name, figure(size / 1e6), f"{size / fleet.distinct:.3f}")
    shutil.rmtree(folder)


def measure_nightly(subject: Subject, folder: Path, count: int) -> None:
    fleet = Fleet(subject, folder, count, "layer.11.output.LayerNorm")
    first = fleet.compile("--trust-mtime")
    trusting = sorted(fleet.compile("--trust-mtime") for _ in range(5))
    fleet.check("out")
    header(f"{count:,} BERTs", "s")
    row("the first compile", figure(first))
    row(
        "unchanged, with `--trust-mtime`",
        "{} ({} to {})".format(*map(figure, (trusting[2], trusting[0], trusting[4]))),
    )
    row("unchanged, without it", figure(fleet.compile()))
    shutil.rmtree(folder)


def measure_switch(model: Path, folder: Path, rounds: int) -> None:
    """On one token, so that the run itself hides as little as possible."""
    session, _ = forms.Forms(model, save_base("minilm", folder), folder).runs[-1]
    load = partial(session.load_adapter, folder / "adapter1")
    adapters, inputs = [load(), load()], models.minilm_inputs(1, 1)

    def run_with(chosen: Iterator[kiln.Adapter]) -> timing.Action:
        return lambda: session.run(None, inputs, adapter=next(chosen))

    actions: list[timing.Action] = [
        load,
        run_with(itertools.cycle(adapters[:1])),
        run_with(itertools.cycle(adapters)),
    ]
    loading, same, switching = timing.interleaved(actions, rounds)
    extra = [b - a for a, b in zip(same, switching, strict=True)]
    header("MiniLM with an adapter on all linear layers", "ms", "quartiles")
    names = ["loading the adapter", "a run on one token", "what switching before each run adds"]
    for name, times in zip(names, [loading, same, extra], strict=True):
        low, middle, high = statistics.quantiles(times)
        row(name, f"{middle:.3f}", f"{low:.3f} to {high:.3f}")


def measure_forms(exports: Path, scratch: Path, rounds: int) -> None:
    header("time of a run on one thread", *forms.COLUMNS, "size of the universal bundle")
    paths = {
        name: models.export(name, exports)
        for name in ["mobilenet_v2", "resnet50", "minilm", "gpt2", "llama", "bert"]
    }
    cases = [(name, path, dict(np.load(path.with_suffix(".npz")))) for name, path in paths.items()]
    cases.insert(3, ("minilm_q4", field_fleet.model_path("minilm_q4"), cases[2][2]))
    for name, path, inputs in cases:
        folder = scratch / "forms"
        shutil.rmtree(folder, ignore_errors=True)
        base = save_base(name, folder) if "input_ids" in inputs else None
        built = forms.Forms(path, base, folder, *shape_flags(inputs))
        os.sync()
        built.print_row(name, forms.on_inputs(inputs), rounds, f"{built.growth:.2f}")
    measure_switch(paths["minilm"], scratch / "switch", rounds)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--models", type=Path, default=models.DEFAULT_FOLDER, help="for the exports"
    )
    parser.add_argument("--peers", nargs="*", choices=PEERS, default=list(PEERS))
    parser.add_argument("--parts", nargs="*", choices=PARTS, default=PARTS)
    parser.add_argument("--rounds", type=int, default=15, help="of interleaved timing")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        subject = Subject("bert", models.export("bert", arguments.models), scratch)
        if "fleet" in arguments.parts:
            measure_fleet(subject, arguments.peers, scratch / "fleet", 100)
        if "nightly" in arguments.parts:
            measure_nightly(subject, scratch / "nightly", 1000)
        if "forms" in arguments.parts:
            measure_forms(arguments.models, scratch, arguments.rounds)


if __name__ == "__main__":
    main()
