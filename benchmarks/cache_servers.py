"""Real servers on loopback for remote caches: nginx with WebDAV, and SeaweedFS for S3."""

import functools
import getpass
import json
import socket
import subprocess
import time
import urllib.error
import urllib.request
from collections.abc import Iterator
from contextlib import contextmanager
from http import HTTPStatus
from pathlib import Path

from farm_processes import DIRECT, Words, free_ports, until

ACCESS_KEY, SECRET_KEY = "kiln", "not/a+secret"
NGINX = "/usr/sbin/nginx"  # Debian's, because conda-forge's has no WebDAV.
# Until then a first write succeeds and later ones fail: github.com/seaweedfs/seaweedfs/pull/9092
SEAWEED_WARM_UP_SECONDS = 16


@functools.cache
def programs() -> Path:
    environment = Path(__file__).resolve().parents[1] / "tools/environment"
    return Path(subprocess.check_output([environment, "services"], text=True).strip()) / "bin"


def listens(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextmanager
def serving(folder: Path, command: Words, port: int) -> Iterator[subprocess.Popen[bytes]]:
    with (folder / "server.log").open("wb") as log:
        process = subprocess.Popen(command, cwd=folder, stdout=log, stderr=log)
    try:
        until(lambda: process.poll() is not None or listens(port), 60)
        if process.poll() is not None:
            raise RuntimeError((folder / "server.log").read_text())
        yield process
    finally:
        process.kill()
        process.wait()


def write_certificate(folder: Path, address: str) -> None:
    """Makes server.key and the self-signed server.crt."""
    request = "req -x509 -nodes -newkey rsa:2048 -keyout server.key -out server.crt -subj /CN=test"
    command: Words = [
        programs() / "openssl",
        *request.split(),
        "-addext",
        f"subjectAltName=IP:{address}",
    ]
    subprocess.run(command, cwd=folder, check=True, capture_output=True)


@contextmanager
def nginx(folder: Path, settings: str = "", tls: bool = False) -> Iterator[str]:
    """Serves folder/files, and yields its URL. With `tls`, the certificate is folder/server.crt."""
    (folder / "files").mkdir(parents=True, exist_ok=True)
    [port] = free_ports(1)
    if tls:
        write_certificate(folder, "127.0.0.1")
        settings += "ssl_certificate server.crt; ssl_certificate_key server.key;"
    scratch = "".join(
        f"{use}_temp_path scratch;" for use in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
    )
    (folder / "nginx.conf").write_text(f"""
        daemon off; master_process off; pid nginx.pid; user {getpass.getuser()}; events {{}}
        http {{ access_log access.log; {scratch}
          server {{ listen 127.0.0.1:{port} {"ssl" * tls}; root files; {settings}
            dav_methods PUT; create_full_put_path on; client_max_body_size 0; }} }}""")
    with serving(folder, [NGINX, "-p", folder, "-c", "nginx.conf", "-e", "stderr"], port):
        yield f"{'https' if tls else 'http'}://127.0.0.1:{port}"


class Seaweed:
    """Its `environment` reaches the bucket `cache` as S3 does. The rest goes behind S3's back."""

    def __init__(self, process: subprocess.Popen[bytes], s3_port: int, filer_port: int) -> None:
        self.process, self.port = process, s3_port
        self.environment = {
            "AWS_ENDPOINT_URL": f"http://127.0.0.1:{s3_port}",
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_ACCESS_KEY_ID": ACCESS_KEY,
            "AWS_SECRET_ACCESS_KEY": SECRET_KEY,
        }
        self._bucket = f"http://127.0.0.1:{filer_port}/buckets/cache/"

    def read(self, path: str) -> bytes:
        with DIRECT.open(self._bucket + path) as response:
            return bytes(response.read())

    def write(self, path: str, data: bytes) -> None:
        headers = {"Content-Type": "application/octet-stream"}
        DIRECT.open(
            urllib.request.Request(self._bucket + path, data, headers, method="PUT")
        ).close()

    def remove(self, path: str) -> None:
        DIRECT.open(urllib.request.Request(self._bucket + path, method="DELETE")).close()

    def sizes(self, folder: str) -> dict[str, int]:
        """Returns the size of each object and folder in a folder, by its name."""
        url = f"{self._bucket}{folder}/?limit=1000000"
        try:
            with DIRECT.open(
                urllib.request.Request(url, headers={"Accept": "application/json"})
            ) as page:
                entries = json.load(page)["Entries"] or []
        except urllib.error.HTTPError as error:
            if error.code != HTTPStatus.NOT_FOUND:
                raise
            return {}
        return {Path(entry["FullPath"]).name: entry["FileSize"] for entry in entries}

    def is_ready(self) -> bool:
        try:
            self.write("ready", b"yes")
        except (urllib.error.URLError, ConnectionError):
            return False
        return True


@contextmanager
def seaweed(folder: Path, bind: str = "127.0.0.1") -> Iterator[Seaweed]:
    folder.mkdir(parents=True, exist_ok=True)
    credentials = [{"accessKey": ACCESS_KEY, "secretKey": SECRET_KEY}]
    identity = {"name": "kiln", "credentials": credentials, "actions": ["Read", "Write", "List"]}
    (folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
    names = [
        f"{part}.port{kind}"
        for kind in ("", ".grpc")
        for part in ("master", "volume", "filer", "s3")
    ]
    ports = dict(zip(names, free_ports(len(names)), strict=True))
    flags = (
        f"-dir=. -ip=127.0.0.1 -ip.bind={bind} -s3 -s3.config=s3.json -s3.port.iceberg=0 "
        "-master.telemetry=false -master.volumeSizeLimitMB=1024 -volume.max=16 "
        "-volume.minFreeSpace=0"
    )
    command: Words = [
        programs() / "weed",
        "server",
        *flags.split(),
        *(f"-{name}={port}" for name, port in ports.items()),
    ]
    with serving(folder, command, ports["s3.port"]) as process:
        server = Seaweed(process, ports["s3.port"], ports["filer.port"])
        time.sleep(SEAWEED_WARM_UP_SECONDS)
        until(server.is_ready, 60)
        yield server
