"""Keeps a farm at work for a long time, and prints its processes' memory as a Markdown table.

Run it with benchmarks/run soak. Each round submits, compiles, tunes, publishes and fetches new
models, under a size limit that makes the coordinator collect garbage all the time.
"""

import argparse
import shutil
import statistics
import tempfile
import time
from pathlib import Path

from farm_processes import Farm
from generated_models import write_fleet
from tables import header, row

MODELS = 6
PARTS = 6


def resident_mib(pid: int) -> float:
    """Of the process's own memory, without the files that it has mapped."""
    return int(Path(f"/proc/{pid}/status").read_text().split("RssAnon:")[1].split()[0]) / 1024


def children_of(pid: int) -> list[int]:
    return [int(child) for child in Path(f"/proc/{pid}/task/{pid}/children").read_text().split()]


def work(farm: Farm, number: int) -> None:
    fleet = write_fleet(farm.folder / "fleet", range(number * MODELS, (number + 1) * MODELS), 2)
    first = f"m{number * MODELS}"
    farm.kiln("wait", farm.kiln("submit", fleet, *farm.flags()), "-o", "out", *farm.flags())
    farm.kiln("tune", fleet / f"{first}.onnx", "--budget=3s", *farm.flags())
    farm.kiln("compile", fleet, "-o", "out", *farm.flags())
    farm.kiln("publish", f"out/{first}.kiln", "m:prod", *farm.flags())
    farm.kiln("fetch", "m:prod", "-o", "out/fetched.kiln", *farm.flags())
    if number % 10 == 9:
        farm.kiln("store", "backup", "backups", "--store", farm.store)
    for folder in (fleet, farm.folder / "out"):
        shutil.rmtree(folder)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=60)
    minutes = parser.parse_args().minutes
    with tempfile.TemporaryDirectory() as name, Farm(Path(name)) as farm:
        farm.kiln("store", "limit", "150MB", "--store", farm.store)
        coordinator = farm.start_coordinator("--keep=1m", "--verify-every=5m")
        pool = farm.start_worker("-j", "1")
        header("minute", "rounds", "jobs", "coordinator", "its descriptors", "worker", "store")
        start, number = time.monotonic(), 0
        for part in range(1, PARTS + 1):
            samples = []
            while time.monotonic() - start < 60 * minutes * part / PARTS:
                work(farm, number)
                number += 1
                workers = sum(map(resident_mib, children_of(pool.pid)))
                samples.append((resident_mib(coordinator.pid), workers))
            own, workers = map(statistics.median, zip(*samples, strict=True))
            metrics = farm.metrics()
            jobs = sum(count for key, count in metrics.items() if "jobs_started" in key)
            row(
                f"{minutes * part / PARTS:.0f}",
                number,
                f"{jobs:,.0f}",
                f"{own:.0f} MiB",
                len(list(Path(f"/proc/{coordinator.pid}/fd").iterdir())),
                f"{workers:.0f} MiB",
                f"{metrics['kiln_store_bytes'] / 1e6:.0f} MB",
            )
        print(f"\n{farm.kiln('store', 'verify', '--store', farm.store)}")


if __name__ == "__main__":
    main()
