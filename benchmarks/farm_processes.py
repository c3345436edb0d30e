"""Coordinators and workers as real processes, for tests and benchmarks."""

import itertools
import json
import socket
import subprocess
import time
import urllib.request
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any, TypeVar

from kiln_python import KILN, KilnError

T = TypeVar("T")
Words = Sequence[str | Path]
DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def until(condition: Callable[[], T | None], seconds: float = 300) -> T:
    end = time.monotonic() + seconds
    while not (value := condition()):
        if time.monotonic() > end:
            raise TimeoutError
        time.sleep(0.05)
    return value


def free_ports(count: int) -> list[int]:
    with ExitStack() as stack:
        held = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [each.getsockname()[1] for each in held]


def metrics_in(text: str) -> dict[str, float]:
    lines = [line.rsplit(" ", 1) for line in text.splitlines() if not line.startswith("#")]
    return {name: float(value) for name, value in lines}


class Farm(ExitStack):
    """A store with the keys `user` and `host`. Leaving it kills the processes that it started.

    Each `on` is the command that runs another on some host.
    """

    def __init__(self, folder: Path, on: Words = (), store: str = "store") -> None:
        super().__init__()
        folder.mkdir(parents=True, exist_ok=True)
        self.folder, self.store = folder, folder / store
        self.endpoint, self.http = "tcp://127.0.0.1:0", ""
        self._logs: dict[int, Path] = {}
        self._numbers = itertools.count()
        for name, role in [("user", "submitter"), ("host", "worker")]:
            self.kiln("keys", "create", name, "--role", role, "--store", self.store, on=on)

    def start(self, *command: str | Path) -> subprocess.Popen[bytes]:
        path = self.folder / f"{next(self._numbers)}.log"
        with path.open("wb") as log:
            process = subprocess.Popen(command, cwd=self.folder, stdout=log, stderr=log)
        self.callback(process.wait)
        self.callback(process.kill)
        self._logs[process.pid] = path
        return process

    def events(self, process: subprocess.Popen[bytes], name: str) -> list[dict[str, Any]]:
        lines = self.log(process).split("\n")[:-1]
        if process.poll() is not None:
            raise KilnError("\n".join(lines[-5:]))
        return [event for event in map(json.loads, lines) if event["event"] == name]

    def run(self, *arguments: str | Path, on: Words = ()) -> subprocess.CompletedProcess[str]:
        return subprocess.run(
            [*on, KILN, *arguments], cwd=self.folder, capture_output=True, text=True, check=False
        )

    def log(self, process: subprocess.Popen[bytes]) -> str:
        return self._logs[process.pid].read_text()

    def kiln(self, *arguments: str | Path, on: Words = ()) -> str:
        done = self.run(*arguments, on=on)
        if done.returncode != 0:
            raise KilnError(f"status {done.returncode}: {done.stderr}")
        return done.stdout.strip()

    def flags(self, key: str = "user") -> list[str]:
        return ["--farm", self.endpoint, "--key", f"{key}.key"]

    def start_coordinator(self, *flags: str, on: Words = ()) -> subprocess.Popen[bytes]:
        where: Words = ["--store", self.store, "--listen", self.endpoint, "--http", "127.0.0.1:0"]
        process = self.start(*on, KILN, "coordinator", *where, *flags)
        listening = until(lambda: self.events(process, "listening"))[0]
        self.endpoint, self.http = (
            listening["endpoint"],
            f"http://127.0.0.1:{listening['http_port']}",
        )
        return process

    def start_worker(self, *flags: str, on: Words = ()) -> subprocess.Popen[bytes]:
        return self.start(*on, KILN, "worker", *self.flags("host"), *flags)

    def get(self, route: str) -> str:
        with DIRECT.open(self.http + route) as response:
            return str(response.read().decode())

    def metrics(self) -> dict[str, float]:
        return metrics_in(self.get("/metrics"))
