"""Measures the coordinator, beside Dask's scheduler in the same run, and prints Markdown tables.

Run it with benchmarks/run farm. All traffic is over loopback TCP, and Kiln's is encrypted.
"""

import argparse
import json
import logging
import operator
import os
import resource
import statistics
import tempfile
import time
from pathlib import Path

import distributed

from farm_processes import Farm, until
from generated_models import write_fleet
from kiln_python import BUILT, KilnError
from tables import header, row

SCALE = 4


def cpu_seconds(stat: Path) -> float:
    """Of a process or a thread, without its children."""
    fields = stat.read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def peak_mib(pid: int) -> float:
    return int(Path(f"/proc/{pid}/status").read_text().split("VmHWM:")[1].split()[0]) / 1024


def cpu_of_ended_children() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def kiln_rate(folder: Path, workers: int) -> float:
    """Of a kept build of 100 models with 1,000 kernels each, every result going into the store."""
    with Farm(folder) as farm:
        coordinator = farm.start_coordinator()
        fleet = write_fleet(folder / "fleet", range(100), 1)
        build = farm.kiln("submit", fleet, "--compiler", "trivial", *farm.flags())
        start = time.perf_counter()
        farm.start(
            BUILT / "benchmarks/trivial_workers",
            farm.endpoint,
            "host.key",
            str(workers),
        )
        until(lambda: farm.events(coordinator, "build ended"))
        seconds = time.perf_counter() - start
        if json.loads(farm.kiln("status", build, "--json", *farm.flags()))["succeeded"] != 100:
            raise KilnError("the build failed")
        until(lambda: farm.metrics()["kiln_builds_running"] == 0)
        return (
            sum(count for name, count in farm.metrics().items() if "jobs_started" in name) / seconds
        )


def dask_rate() -> float:
    tasks = 10_000
    cluster = distributed.LocalCluster(
        n_workers=2,
        threads_per_worker=1,
        dashboard_address=None,
        silence_logs=logging.CRITICAL,
        host="127.0.0.1",
    )
    with cluster, distributed.Client(cluster) as client:
        start = time.perf_counter()
        distributed.wait(client.map(operator.neg, range(tasks)))
        return tasks / (time.perf_counter() - start)


def compare_dispatch(scratch: Path) -> None:
    counts = 8, 32, 128
    rates = [
        [dask_rate(), *(kiln_rate(scratch / f"dispatch{i}-{n}", n) for n in counts)]
        for i in range(3)
    ]
    peer, *own = zip(*rates, strict=True)
    speed_up = f"speed-up over Dask's {statistics.median(peer):,.0f} a second"
    header("workers", "trivial jobs a second", "lowest", "highest", speed_up)
    for count, each in zip(counts, own, strict=True):
        figures = (f"{pick(each):,.0f}" for pick in (statistics.median, min, max))
        row(count, *figures, f"{statistics.median(each) / statistics.median(peer):.0f}")


def measure_share(folder: Path, fleet: Path, kept: bool) -> None:
    with Farm(folder) as farm:
        coordinator = farm.start_coordinator()
        worker = farm.start_worker()
        before = cpu_of_ended_children()
        command = (
            ["wait", farm.kiln("submit", fleet, *farm.flags())] if kept else ["compile", str(fleet)]
        )
        farm.kiln(*command, "-o", "out", "--report", "report.json", *farm.flags())
        client = cpu_of_ended_children() - before
        worker.terminate()
        if worker.wait() != 0:
            raise KilnError("the worker failed")
        workers = cpu_of_ended_children() - before - client
        process = Path(f"/proc/{coordinator.pid}")
        whole = cpu_seconds(process / "stat")
        threads = {stat: cpu_seconds(stat) for stat in process.glob("task/*/stat")}
        [serial] = (
            threads.pop(stat) for stat in list(threads) if "(kiln-loop)" in stat.read_text()
        )
        total = client + workers + whole
        row(
            "`submit`, `wait`" if kept else "`compile --farm`",
            f"{json.loads((folder / 'report.json').read_text())['kernels']['compiled']:,}",
            *(
                f"{seconds:.1f} s"
                for seconds in (workers, client, whole, serial, max(threads.values()))
            ),
            f"{serial / total:.1%}",
            f"{workers / serial:.0f}",
            f"{peak_mib(coordinator.pid):.0f} MiB",
        )


def size_of(folder: Path) -> str:
    return f"{sum(path.stat().st_size for path in folder.rglob('*.onnx')) / 1e9:.1f} GB"


def measure_queue(folder: Path, fleet: Path) -> None:
    with Farm(folder) as farm:
        coordinator = farm.start_coordinator()
        farm.kiln("submit", fleet, *farm.flags())
        until(lambda: farm.metrics()["kiln_models_left"] == 1000)
        header("models queued", "their size", "coordinator's peak memory")
        row("1,000", size_of(fleet), f"{peak_mib(coordinator.pid):.0f} MiB")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=["dispatch", "share", "queue"])
    only = parser.parse_args().only
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        if only in (None, "dispatch"):
            compare_dispatch(scratch)
        if only == "dispatch":
            return
        fleet = write_fleet(scratch / "fleet/first", range(500), SCALE)
        if only in (None, "share"):
            columns = (
                "kernels",
                "workers",
                "client",
                "coordinator",
                "its loop",
                "its busiest other thread",
                "serial share",
                "workers it could keep busy",
                "coordinator's peak memory",
            )
            header(f"500 models, {size_of(fleet)}", *columns)
            for kept in (False, True):
                measure_share(scratch / f"share{kept}", fleet, kept)
        if only in (None, "queue"):
            write_fleet(scratch / "fleet/second", range(500, 1000), SCALE)
            measure_queue(scratch / "queue", scratch / "fleet")


if __name__ == "__main__":
    main()
