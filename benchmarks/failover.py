"""Strikes the leader of a real farm again and again, and counts the bytes that it carries."""

import argparse
import filecmp
import itertools
import json
import os
import random
import shutil
import signal
import statistics
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

from engine_servers import BUCKET, DATABASE, Engines, has_own_network
from farm_processes import until
from generated_models import Builder, write_fleet
from shared_farm import Coordinator, SharedFarm
from tag_history import Operation, first_violation

FAULTS = (
    "kill",
    "kill and wipe",
    "wipe",
    "pause",
    "cut off",
    "cut from database",
    "cut from peers",
    "stop",
)
TAG = "model:prod"


@contextmanager
def struck(leader: Coordinator, fault: str) -> Iterator[None]:
    if fault.startswith("cut"):
        ends = {"cut from database": [DATABASE], "cut from peers": [leader.host.hub]}
        with leader.host.cut_from(*ends.get(fault, [DATABASE, BUCKET, leader.host.hub])):
            yield
    elif fault == "wipe":
        shutil.rmtree(leader.cache, ignore_errors=True)
        yield
    elif fault == "pause":
        leader.process.send_signal(signal.SIGSTOP)
        yield
        leader.process.send_signal(signal.SIGCONT)
    else:
        if fault == "stop":
            leader.process.terminate()
        else:
            leader.kill(lose_disk=fault == "kill and wipe")
        yield
        assert leader.process.wait() == (0 if fault == "stop" else -signal.SIGKILL)
        leader.start()


class Users:
    """They submit, move a tag and collect all that can be collected. No command may fail."""

    def __init__(self, farm: SharedFarm) -> None:
        self.farm = farm
        self.builds: dict[str, int] = {}  # The seed of each one's model.
        self.history: list[Operation] = []
        self.collections = 0
        self._seeds = itertools.count(100)
        self._bundles: dict[str, Path] = {}
        for name in ("models", "built"):
            (farm.folder / name).mkdir()
        for seed in range(16):
            builder, path = Builder(seed), farm.folder / f"v{seed}.onnx"
            builder.save([1, 600], builder.linear("x", 600, 600), path)
            farm.kiln("compile", path, "-o", path.with_suffix(".kiln"), "--store", "quiet")

    def kiln(self, *arguments: str | Path) -> str:
        return self.farm.kiln(*arguments, *self.farm.flags())

    def build(self, _: random.Random | None = None) -> None:
        seed = next(self._seeds)
        model = write_fleet(self.farm.folder / "models", range(seed, seed + 1), 1) / f"m{seed}.onnx"
        build = self.kiln("submit", model)
        self.builds[build] = seed
        self.kiln("wait", build, "-o", "built")

    def collect(self, _: random.Random) -> None:
        self.farm.kiln("store", "gc", "--limit", "1", *self.farm.flags("admin"))
        self.collections += 1

    def use_tag(self, chance: random.Random) -> None:
        kind = (
            chance.choice(["move", "move", "rollback", "list", "fetch"])
            if self._bundles
            else "move"
        )
        began, versions = time.monotonic(), []
        if kind == "move":
            bundle = self.farm.folder / f"v{chance.randrange(16)}.kiln"
            versions = [self.kiln("publish", bundle, TAG)]
            self._bundles[versions[0]] = bundle
        elif kind == "list":
            listed = json.loads(self.kiln("tag", "list", "--history", "--json"))
            versions = [row["digest"] for row in listed["tags"]]
        elif kind == "rollback":
            done = self.farm.run("tag", "rollback", TAG, *self.farm.flags())
            if done.returncode != 0:
                assert "no earlier version" in done.stderr, done.stderr
                kind = "refused rollback"
        else:
            done = self.farm.run("fetch", TAG, "-o", f"{began}.kiln", *self.farm.flags())
            # A version that is rolled back while it is fetched may be collected.
            if "has no bundle" in done.stderr or "does not have all" in done.stderr:
                return
            assert done.returncode == 0, done.stderr
            (self.farm.folder / f"{began}.kiln").unlink()
            versions = [done.stdout.strip()]
        self.history.append(Operation(kind, began, time.monotonic(), tuple(versions)))

    @contextmanager
    def at_work(self, seed: int) -> Iterator[Callable[[], None]]:
        """Yields a function that raises the first failure so far."""
        done = threading.Event()

        def repeat(
            action: Callable[[random.Random], None], pause: float, chance: random.Random
        ) -> None:
            while not done.wait(chance.uniform(0, 2 * pause)):
                action(chance)

        def check() -> None:
            for future in futures:
                if future.done():
                    future.result()

        actions = [(self.build, 0.5), (self.collect, 1), *[(self.use_tag, 0.1)] * 3]
        with ThreadPoolExecutor(len(actions)) as pool:
            futures = [
                pool.submit(repeat, action, pause, random.Random(f"{seed} {i}"))
                for i, (action, pause) in enumerate(actions)
            ]
            try:
                yield check
            finally:
                done.set()
        check()

    def audit(self) -> None:
        """Checks that all is there, and is what a farm without faults builds."""
        farm, began = self.farm, time.monotonic()
        listed = json.loads(self.kiln("tag", "list", "--history", "--json"))
        versions = tuple(row["digest"] for row in listed["tags"])
        self.history.append(Operation("list", began, time.monotonic(), versions))
        assert (violation := first_violation(self.history)) is None, violation
        for digest in versions:
            self.kiln("fetch", digest, "-o", f"{digest}.kiln")
            assert filecmp.cmp(farm.folder / f"{digest}.kiln", self._bundles[digest], False)
        farm.kiln("compile", "models", "-o", "expected", "--store", "quiet")
        for build, seed in self.builds.items():
            self.kiln("wait", build, "-o", "again")
            expected = (farm.folder / f"expected/m{seed}.kiln").read_bytes()
            for folder in ("built", "again"):
                assert (farm.folder / folder / f"m{seed}.kiln").read_bytes() == expected
        assert "no faults" in farm.kiln("store", "verify", *farm.flags("admin"))


def run_rounds(farm: SharedFarm, rounds: int, seed: int) -> tuple[Users, dict[str, list[float]]]:
    """Returns, for each kind of fault, the seconds until a build that began with it had ended."""
    users, chance = Users(farm), random.Random(seed)
    seconds: dict[str, list[float]] = {}
    with users.at_work(seed) as check:
        for _, fault in zip(range(rounds), itertools.cycle(FAULTS)):
            time.sleep(chance.uniform(0.5, 1.5))
            leader, began = farm.leader(), time.monotonic()
            with struck(leader, fault):
                users.build()
                seconds.setdefault(fault, []).append(time.monotonic() - began)
            for each in farm.coordinators:
                each.await_ready()
            until(lambda: all(each.get("/health")[0] == 200 for each in farm.coordinators), 60)
            check()
    for each in farm.coordinators:
        each.kill(lose_disk=True)
        each.start()
    farm.leader()
    users.audit()
    return users, seconds


def carried_share(farm: SharedFarm, fleet: Path) -> None:
    """Counts all that crosses the coordinators' cables, to and from peers and engines alike."""

    def traffic() -> int:
        return sum(each.host.traffic() for each in farm.coordinators)

    def measure(name: str, action: Callable[[], object], weights: Callable[[], int]) -> None:
        before = traffic()
        action()
        until(lambda: farm.leader().metrics()["kiln_entries_unwritten"] == 0)
        carried = traffic() - before
        sizes = (f"{each / 1e6:.1f} MB" for each in (weights(), carried))
        print("|", " | ".join([name, *sizes, f"{carried / weights():.2%}"]), "|")

    def submit_and_wait() -> None:
        farm.kiln("wait", farm.kiln("submit", fleet, *farm.flags()), "-o", "fleet", *farm.flags())

    def bundles() -> list[Path]:
        return sorted((farm.folder / "fleet").glob("**/*.kiln"))

    def publish_and_fetch() -> None:
        for bundle in bundles():
            farm.kiln("publish", bundle, f"{bundle.stem}:v1", *farm.flags())
            farm.kiln("fetch", f"{bundle.stem}:v1", "-o", "fetched.kiln", *farm.flags())
            (farm.folder / "fetched.kiln").unlink()

    def size() -> int:
        return sum(bundle.stat().st_size for bundle in bundles())

    print("| work | weights | through the coordinators | share |\n|---|---|---|---|")
    measure("submit and wait, with no kernel cached", submit_and_wait, size)
    measure("publish and fetch", publish_and_fetch, size)


def time_a_large_index(farm: SharedFarm, entries: int) -> None:
    """The entries are copies of one row, whose objects nothing asks for."""
    farm.kiln("submit", write_fleet(farm.folder / "one", range(1), 1), *farm.flags())
    for each in farm.coordinators:
        each.kill(lose_disk=True)
    farm.engines.sql(
        farm.database,
        f"""WITH next AS (UPDATE kiln_farm SET sequence = sequence + 1 RETURNING sequence)
        INSERT INTO kiln_rows SELECT 'k' || sha256(int8send(i)), one.value, next.sequence, now()
        FROM generate_series(1::bigint, {entries}) AS i, next,
          (SELECT value FROM kiln_rows WHERE name < 'l' AND value IS NOT NULL
           ORDER BY length(value) LIMIT 1) AS one""",
    )
    for each in farm.coordinators:
        began = time.monotonic()
        each.start()
        until(lambda: each.get("/ready")[0] == 200)  # noqa: B023
        print(
            f"an empty cache is filled with {entries:,} entries in {time.monotonic() - began:.1f} s"
        )
    leader, began = farm.leader(), time.monotonic()
    leader.kill()
    farm.kiln("store", "stats", *farm.flags("admin"))
    print(
        f"a standby with those takes over from a killed leader in {time.monotonic() - began:.1f} s"
    )


def main() -> None:
    if not has_own_network():
        os.execvp("unshare", ["unshare", "-rn", sys.executable, *sys.argv])
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=100)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--fleet", type=Path, help="models, for the share of bytes")
    parser.add_argument("--entries", type=int, help="the size of an index to time a start with")
    parser.add_argument("--logs", type=Path, help="a folder to copy the processes' logs to")
    arguments = parser.parse_args()
    with (
        tempfile.TemporaryDirectory() as folder,
        Engines(Path(folder) / "engines") as engines,
        SharedFarm(Path(folder) / "farm", engines) as farm,
    ):
        if arguments.logs:
            arguments.logs.mkdir(parents=True, exist_ok=True)
            farm.callback(
                lambda: [shutil.copy(log, arguments.logs) for log in farm.folder.glob("*.log")]
            )
        farm.move_in()
        farm.start_coordinators(2)
        farm.start_worker("-j", "2")
        if arguments.rounds:
            users, seconds = run_rounds(farm, arguments.rounds, arguments.seed)
            print("| fault | rounds | median | longest |\n|---|---|---|---|")
            for fault, times in seconds.items():
                figures = (f"{each:.1f} s" for each in (statistics.median(times), max(times)))
                print("|", " | ".join([fault, str(len(times)), *figures]), "|")
            print(
                f"\n{len(users.builds)} builds, {len(users.history)} operations on the tag and "
                f"{users.collections} collections; nothing lost, and the history is linearisable\n"
            )
        if arguments.fleet:
            carried_share(farm, arguments.fleet.absolute())
        if arguments.entries:
            time_a_large_index(farm, arguments.entries)


if __name__ == "__main__":
    main()
