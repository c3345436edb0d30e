"""A farm on PostgreSQL and S3, whose coordinators each have a host of their own."""

import secrets
import shutil
import subprocess
import urllib.error
import urllib.parse
from pathlib import Path

from engine_servers import Engines, Host
from farm_processes import DIRECT, Farm, Words, metrics_in, until
from kiln_python import KILN


class Coordinator:
    def __init__(self, farm: "SharedFarm", host: Host, flags: Words) -> None:
        self.farm, self.host, self._flags = farm, host, flags
        self.cache = farm.folder / f"cache-{host.address}"
        self.endpoint = f"tcp://{host.address}:7070"
        self.start()

    def start(self) -> None:
        where: Words = ["--store", self.cache, "--listen", self.endpoint]
        command = [KILN, "coordinator", *where, "--http", f"{self.host.address}:9090", *self._flags]
        self.process: subprocess.Popen[bytes] = self.farm.start(
            *self.host.on, *self.farm.engines.with_credentials, *command
        )

    def kill(self, lose_disk: bool = False) -> None:
        self.process.kill()
        self.process.wait()
        if lose_disk:
            shutil.rmtree(self.cache)

    def get(self, route: str) -> tuple[int, str]:
        """Returns the status and the body, or a status of 0 if there is no answer."""
        try:
            with DIRECT.open(f"http://{self.host.address}:9090{route}", timeout=1) as response:
                return response.status, response.read().decode()
        except urllib.error.HTTPError as error:
            return error.code, error.read().decode()
        except OSError:
            return 0, ""

    def metrics(self) -> dict[str, float]:
        return metrics_in(self.get("/metrics")[1])

    def await_ready(self) -> None:
        until(
            lambda: self.farm.events(self.process, "listening") and self.get("/ready")[0] == 200, 60
        )


class SharedFarm(Farm):
    """Its keys `user`, `host` and `admin` are in an embedded store, which `move_in` copies."""

    def __init__(self, folder: Path, engines: Engines) -> None:
        super().__init__(folder)
        self.engines, self.database = engines, engines.new_database()
        self.prefix = f"{self.database}/a b+c"
        self.escaped_prefix = urllib.parse.quote(self.prefix)
        self.coordinators: list[Coordinator] = []
        (folder / "secret").write_text(secrets.token_hex(32) + "\n")
        self.blobs = ["--blobs", f"s3://cache/{self.prefix}"]
        self.engine_flags = [
            *self.blobs,
            "--database",
            engines.url(self.database),
            "--farm-secret",
            "secret",
        ]
        self.kiln("keys", "create", "admin", "--role", "admin", "--store", self.store)

    def move(self, *flags: str | Path) -> subprocess.CompletedProcess[str]:
        return self.run(
            "store", "move", *self.engine_flags, *flags, on=self.engines.with_credentials
        )

    def move_in(self) -> None:
        done = self.move("--from", self.store)
        assert done.returncode == 0, done.stderr

    def start_coordinators(self, count: int, *flags: str, database: bool = True) -> None:
        given = [*(self.engine_flags if database else self.blobs), *flags]
        self.coordinators = [Coordinator(self, host, given) for host in self.engines.hosts[:count]]
        self.endpoint = ",".join(each.endpoint for each in self.coordinators)
        for each in self.coordinators:
            each.await_ready()

    def leader(self) -> Coordinator:
        def only_one() -> Coordinator | None:
            found = [each for each in self.coordinators if each.get("/ready") == (200, "leader\n")]
            return found[0] if len(found) == 1 else None

        return until(only_one, 60)

    def standby(self) -> Coordinator:
        leader = self.leader()
        return next(each for each in self.coordinators if each is not leader)

    def objects(self) -> dict[str, int]:
        """Returns the size of each of the farm's objects, by its path in the bucket."""
        prefix = self.escaped_prefix
        folders = [f"{prefix}/{name}" for name in self.engines.s3.sizes(prefix)]
        return {
            f"{folder}/objects/{name}": size
            for folder in folders
            for name, size in self.engines.s3.sizes(f"{folder}/objects").items()
        }
