"""PostgreSQL and SeaweedFS for a farm, and hosts around them, all in this network namespace.

The process must have a namespace of its own, in which it is root, as under `unshare -rn`.
"""

import os
import secrets
import signal
import socket
import subprocess
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from cache_servers import programs, seaweed, write_certificate
from farm_processes import Words, until

DATABASE, BUCKET = "10.9.0.1", "10.9.0.2"
PASSWORD = "no/plain@word"
# PostgreSQL refuses to run as root.
AS_USER = ["unshare", "--map-user=1000", "--map-group=1000"]


def has_own_network() -> bool:
    return os.getuid() == 0 and [name for _, name in socket.if_nameindex()] == ["lo"]


def ip(on: Words, *commands: str) -> None:
    subprocess.run([*on, "ip", "-batch", "-"], input="\n".join(commands), text=True, check=True)


class Host(ExitStack):
    """A network namespace with a cable to this one. `on` is the command that runs another there."""

    def __init__(self, number: int) -> None:
        super().__init__()
        self.address, self.hub = f"10.0.{number}.2", f"10.0.{number}.1"
        self._nowhere, self._cable = f"10.0.{number}.9", f"to{number}"
        command = ["unshare", "-n", "sh", "-c", "echo; exec cat"]
        holder = self.enter_context(
            subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        )
        assert holder.stdout and holder.stdout.readline()
        self.on = ["nsenter", "-t", str(holder.pid), "-n"]
        ip(
            [],
            f"link add {self._cable} type veth peer name eth netns {holder.pid}",
            f"addr add {self.hub}/24 dev {self._cable}",
            f"link set {self._cable} up",
        )
        ip(
            self.on,
            "link set lo up",
            f"addr add {self.address}/24 dev eth",
            "link set eth up",
            f"route add default via {self.hub}",
            f"neigh add {self._nowhere} lladdr 02:00:00:00:00:09 dev eth nud permanent",
        )

    @contextmanager
    def cut_from(self, *addresses: str) -> Iterator[None]:
        """Silently drops all that the host sends to these. `hub` stands for clients and workers."""
        ip(self.on, *(f"route add {address} via {self._nowhere}" for address in addresses))
        try:
            yield
        finally:
            ip(self.on, *(f"route del {address}" for address in addresses))

    def traffic(self) -> int:
        """Returns the bytes that have crossed its cable so far, either way."""
        lines = [line.split() for line in Path("/proc/self/net/dev").read_text().splitlines()]
        [counts] = [line for line in lines if line[0] == f"{self._cable}:"]
        return int(counts[1]) + int(counts[9])


class Engines(ExitStack):
    """A database that takes only TLS and a password, a bucket, and four hosts."""

    def __init__(self, folder: Path) -> None:
        super().__init__()
        self.folder = folder
        folder.mkdir(parents=True, exist_ok=True)
        with ExitStack() as stack:
            ip([], "link set lo up", *(f"addr add {each} dev lo" for each in (DATABASE, BUCKET)))
            self.hosts = [stack.enter_context(Host(number)) for number in range(4)]
            self._make_database()
            self.start_database()
            stack.callback(self.crash_database)
            self.s3 = stack.enter_context(seaweed(folder / "s3", bind="0.0.0.0"))
            self.enter_context(stack.pop_all())
        variables = self.s3.environment | {
            "AWS_ENDPOINT_URL": f"http://{BUCKET}:{self.s3.port}",
            "PGPASSWORD": PASSWORD,
        }
        # Only the commands that start with these words have credentials.
        self.with_credentials = ["env", *(f"{name}={value}" for name, value in variables.items())]

    def _make_database(self) -> None:
        data = self.folder / "postgres"
        initdb: Words = [programs() / "initdb", "--no-sync", "--username=admin", data]
        subprocess.run([*AS_USER, *initdb], check=True, capture_output=True)
        write_certificate(data, DATABASE)
        (data / "pg_hba.conf").write_text(
            "local all admin trust\nhostssl all kiln all scram-sha-256\n"
        )
        with (data / "postgresql.conf").open("a") as settings:
            settings.write(
                f"listen_addresses='{DATABASE}'\nunix_socket_directories='@kiln'\nssl=on\n"
            )

    def start_database(self) -> None:
        with (self.folder / "postgres.log").open("ab") as log:
            command: Words = [*AS_USER, programs() / "postgres", "-D", self.folder / "postgres"]
            self._postgres = subprocess.Popen(command, stdout=log, stderr=log)
        ready: Words = [programs() / "pg_isready", "--quiet", "--host=@kiln", "--username=admin"]
        until(lambda: subprocess.run(ready, check=False).returncode == 0, 60)

    def crash_database(self) -> None:
        self._postgres.send_signal(signal.SIGQUIT)
        self._postgres.wait()

    def client(self, program: str, *arguments: str | Path) -> str:
        """Runs one of PostgreSQL's programs as its admin."""
        command: Words = [programs() / program, "--host=@kiln", "--username=admin", *arguments]
        return subprocess.check_output(command, text=True).strip()

    def sql(self, database: str, statement: str) -> str:
        return self.client("psql", "--no-psqlrc", "-qAt", "-c", statement, database)

    def new_database(self) -> str:
        name = f"farm_{secrets.token_hex(4)}"
        if not self.sql("postgres", "SELECT 1 FROM pg_roles WHERE rolname = 'kiln'"):
            self.sql("postgres", f"CREATE USER kiln PASSWORD '{PASSWORD}'")
        self.sql("postgres", f"CREATE DATABASE {name} OWNER kiln")
        return name

    def url(self, database: str) -> str:
        return (
            f"postgresql://kiln@{DATABASE}/{database}?sslrootcert={self.folder}/postgres/server.crt"
        )
