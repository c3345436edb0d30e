"""Measures a large store and the transfer of weights, and prints Markdown tables.

Run it with benchmarks/run store. All processes share this machine.
"""

import argparse
import hashlib
import mmap
import os
import shutil
import statistics
import struct
import subprocess
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

from farm_processes import Farm, Words
from generated_models import write_large
from kiln_python import KILN, compile_model
from spread import LEAST_ROUNDS, median, ratios
from tables import header, row

KERNEL_BYTES = 1024
LAYERS = 16  # Each has 64 MiB of weights.


def write_cache(path: Path, entries: int) -> None:
    """An unsigned export (docs/formats.md) whose kernels are random bytes."""
    # Each entry is one Cap'n Proto segment: a pointer to the root, its version, sharing and cost,
    # two pointers, the key and the bytes.
    words = 5 + (32 + KERNEL_BYTES) // 8
    head = struct.pack("<QII", 8 + 8 * words + 96, 0, words)
    head += struct.pack("<IHH HHIq", 0, 2, 2, 1, 1, 0, 1000)
    head += struct.pack("<IIII", 5, 2 | 32 << 3, 17, 2 | KERNEL_BYTES << 3)
    digest = hashlib.sha256()
    with path.open("wb") as file:

        def write(data: bytes) -> None:
            digest.update(data)
            file.write(data)

        write(b"\x89KCACHE\n" + struct.pack("<Q", 1))
        for _ in range(entries):
            write(head + os.urandom(32 + KERNEL_BYTES) + bytes(96))
        write(bytes(8))
        file.write(digest.digest())


def seconds_of(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def touch_memory() -> None:
    """A virtual machine may give its free pages to its host, which makes their next use slow.

    Whichever command fills the page cache next would pay for that.
    """
    with mmap.mmap(-1, 3 << 30, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | mmap.MAP_POPULATE):
        pass


def status_beside(farm: Farm, name: str, command: Words, status: int = 0) -> None:
    """Runs `kiln status` over and over while another command runs."""
    start = time.perf_counter()
    process = farm.start(*command)
    times: list[float] = []
    while process.poll() is None or not times:
        times.append(1000 * seconds_of(lambda: farm.kiln("status", *farm.flags())))
    if process.returncode != status:
        raise subprocess.CalledProcessError(process.returncode, command)
    seconds = time.perf_counter() - start
    figures = (f"{each:.0f} ms" for each in (statistics.median(times), max(times)))
    row(name, f"{seconds:.1f} s", len(times), *figures)


def measure_stalls(scratch: Path, model: Path, entries: int) -> None:
    write_cache(scratch / "cache", entries)
    other = write_large(scratch / "other/m.onnx", 3, 4000)
    with Farm(scratch / "stalls") as farm:
        farm.start_coordinator()
        store: Words = ["--store", farm.store]
        header(f"{entries:,} entries", "its time", "runs of `kiln status`", "median", "slowest")
        status_beside(farm, "nothing", ["sleep", "3"])
        imported: Words = [KILN, "store", "import", scratch / "cache", "--unsigned", *store]
        status_beside(farm, "importing them", imported)
        touch_memory()
        status_beside(farm, "submitting 1 GB", [KILN, "submit", model, *farm.flags()])
        farm.kiln("store", "limit", "100MB", "--team", "full", *store)
        refused = 'for i in {1..10}; do "$0" submit "$1" --team full --store "$2"; done'
        status_beside(
            farm, "ten refused uploads", ["bash", "-c", refused, KILN, other, farm.store], 3
        )
        status_beside(farm, "`store verify`", [KILN, "store", "verify", *store])
        status_beside(
            farm, "`store backup`", [KILN, "store", "backup", scratch / "backups", *store]
        )
        limit = str(LAYERS * (64 << 20) + entries * KERNEL_BYTES // 2)
        status_beside(farm, "collecting half", [KILN, "store", "gc", "--limit", limit, *store])
        status_beside(farm, "purging the rest", [KILN, "store", "purge", "import", *store])


def hash_file(path: Path) -> None:
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as mapped:
        hashlib.sha256(mapped)


def time_transfers(folder: Path, model: Path, bundle: Path, over_tcp: bool) -> dict[str, float]:
    """Of one round, in a new store."""
    with Farm(folder) as farm:
        farm.start_coordinator()
        where: Words = farm.flags() if over_tcp else ["--store", farm.store]
        commands: dict[str, Words] = {
            "submit": [model],
            "publish": [bundle, "m:v1"],
            "fetch": ["m:v1", "-o", "fetched.kiln"],
        }
        hash_file(bundle)
        times = {"hash": seconds_of(lambda: hash_file(bundle))}
        for name, words in commands.items():
            os.sync()
            touch_memory()
            times[name] = seconds_of(partial(farm.kiln, name, *words, *where))
    shutil.rmtree(folder)
    return times


def write_and_sync(source: Path, copy: Path) -> None:
    shutil.copyfile(source, copy)
    with copy.open("rb") as file:
        os.fsync(file.fileno())


def measure_transfers(scratch: Path, model: Path) -> None:
    bundle = scratch / "m.kiln"
    compile_model(model, bundle, "--store", scratch / "compiling")
    gigabytes = bundle.stat().st_size / 1e9
    header(f"{gigabytes:.2f} GB", "GB/s", "share of the speed of hashing")
    for label, over_tcp in [("the store's socket", False), ("TCP, encrypted", True)]:
        rounds = []
        for _ in range(LEAST_ROUNDS):
            rounds.append(time_transfers(scratch / "transfers", model, bundle, over_tcp))
            os.sync()
            touch_memory()
            rounds[-1]["copy"] = seconds_of(lambda: write_and_sync(bundle, scratch / "copy"))
            (scratch / "copy").unlink()
        names = {"hash": "SHA-256 on one thread", "copy": "copying and syncing the file"}
        for name in ["hash", "copy"] * (not over_tcp) + ["submit", "publish", "fetch"]:
            times = [each[name] for each in rounds]
            row(
                names.get(name, f"`{name}` over {label}"),
                f"{gigabytes / statistics.median(times):.2f}",
                median(ratios([each["hash"] for each in rounds], times)),
            )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=["stalls", "transfers"])
    parser.add_argument("--entries", type=int, default=1_000_000)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        model = write_large(scratch / "model/m.onnx", LAYERS)
        if arguments.only in (None, "transfers"):
            measure_transfers(scratch, model)
        if arguments.only in (None, "stalls"):
            measure_stalls(scratch, model, arguments.entries)


if __name__ == "__main__":
    main()
