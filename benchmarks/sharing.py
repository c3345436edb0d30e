"""Measures remote caches, the registry and `kiln diff` on real models, and prints Markdown tables.

Run it with benchmarks/run sharing.
"""

import hashlib
import json
import os
import subprocess
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
import onnx

import cache_servers
import models
from generated_models import write_perceptron
from kiln_python import KILN, compile_model, compile_models
from tables import figure, header, row

COMPARISONS = 10


def kiln(*arguments: str | Path) -> str:
    return subprocess.run([KILN, *arguments], capture_output=True, text=True, check=True).stdout


def measure_tiers(fleet: list[Path]) -> None:
    def cold(label: str, *flags: str) -> None:
        with tempfile.TemporaryDirectory(dir=".") as empty:
            report = compile_models(*fleet, "--store", f"{empty}/store", "-o", empty, *flags)
        row(
            label,
            report["kernels"]["compiled"],
            figure(report["seconds"]),
            report["warning"] or "none",
        )

    header("an empty store", "kernels compiled", "seconds", "warning")
    cold("no remote cache")
    with (
        cache_servers.nginx(Path("web").resolve()) as web,
        cache_servers.seaweed(Path("s3").resolve()) as s3,
    ):
        os.environ.update(s3.environment)
        for name, url in [("nginx", web), ("SeaweedFS", "s3://cache/kiln")]:
            cold(
                f"filling {name}",
                "--remote-cache",
                url,
                "--remote-write",
                "--signing-key",
                "key.pem",
            )
            cold(f"reading {name}", "--remote-cache", url, "--remote-trust", "key.pub")


def measure_fine_tunes(bert: Path) -> None:
    """Each has other weights in the last linear layer."""
    model = onnx.load(bert)
    weights = {tensor.name: tensor for tensor in model.graph.initializer}
    last = [
        weights[name]
        for node in model.graph.node
        for name in node.input
        if name in weights and len(weights[name].dims) == 2
    ][-1]
    header("BERTs published", "in the store, MB", "on disk, MB", "over one")
    sizes = []
    for count in range(1, 11):
        tuned = np.random.default_rng(count).normal(0, 0.02, last.dims).astype(np.float32)
        last.CopyFrom(onnx.numpy_helper.from_array(tuned, last.name))
        onnx.save(model, "tuned.onnx")
        compile_model(Path("tuned.onnx"), Path("tuned.kiln"), "--store", "registry")
        kiln("publish", "tuned.kiln", f"bert:v{count}", "--store", "registry")
        if count in (1, 10):
            kiln("store", "gc", "--store", "registry")
            stats = json.loads(kiln("store", "stats", "--json", "--store", "registry"))
            sizes.append(stats["disk_bytes"])
            row(
                count,
                figure(stats["bytes"] / 1e6),
                figure(sizes[-1] / 1e6),
                figure(sizes[-1] / sizes[0]),
            )


def build(name: str, *inputs: Path) -> dict[str, Any]:
    kiln("compile", *inputs, "--store", "store", "-o", name, "--report", f"{name}.json")
    return dict(json.loads(Path(f"{name}.json").read_text()))


def count_alarms(label: str, *flags: str) -> None:
    start = time.perf_counter()
    runs = [
        subprocess.run(
            [KILN, "diff", "old.json", "new.json", *flags],
            capture_output=True,
            text=True,
            check=False,
        )
        for _ in range(COMPARISONS)
    ]
    if any(run.returncode > 1 or "not timed" in run.stdout for run in runs):
        raise RuntimeError(runs)
    seconds = (time.perf_counter() - start) / COMPARISONS
    row(label, sum(run.returncode for run in runs), figure(seconds))


def measure_diff(fleet: list[Path]) -> None:
    header("`kiln diff`", f"alarms in {COMPARISONS}", "seconds each")
    build("old", *fleet)
    report = build("new", *fleet)
    count_alarms("the fleet, unchanged")
    # A signature changes the digest and nothing that runs.
    for model in report["models"]:
        kiln("sign", model["bundle"], "--signing-key", "key.pem")
        model["bundle_digest"] = hashlib.sha256(Path(model["bundle"]).read_bytes()).hexdigest()
    Path("new.json").write_text(json.dumps(report))
    count_alarms("the same with other digests, so that it is timed")
    for name, layers in [("old", 10), ("new", 12)]:
        write_perceptron(Path("m.onnx"), [512] * (layers + 1))
        build(name, Path("m.onnx"))
    count_alarms("12 layers in place of 10, by time alone", "--threshold", "launches=off")


def main() -> None:
    fleet = {name: models.export(name, models.DEFAULT_FOLDER) for name in models.FLEET}
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        kiln("keys", "signing", "key")
        measure_tiers(list(fleet.values()))
        measure_fine_tunes(fleet["bert"])
        measure_diff(list(fleet.values()))


if __name__ == "__main__":
    main()
