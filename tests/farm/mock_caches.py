"""Servers that stand in for caches and for AWS, in a network that has nothing but loopback."""

import json
import os
import socket
import ssl
import subprocess
import sys
import threading
import uuid
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, field
from email.message import Message
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from struct import pack

import cache_servers
from generated_models import write_perceptron
from kiln_python import KILN

WRITE = ["--remote-write", "--signing-key", "ci.pem"]
READ = ["--remote-trust", "ci.pub"]
HAS_NAMESPACES = subprocess.run(["unshare", "-rn", "true"], check=False).returncode == 0

# Runs in the namespace, and hands out sockets that listen there.
LISTENER = """
import socket
channel = socket.socket(fileno=0)
while address := channel.recv(100).split():
    with socket.create_server((address[0].decode(), int(address[1])), backlog=64) as server:
        socket.send_fds(channel, [b"."], [server.fileno()])
"""


@dataclass
class Request:
    method: str
    path: str
    headers: Message
    body: bytes


@dataclass
class Answer:
    status: int  # 0 resets the connection.
    body: bytes = b""
    headers: dict[str, str] = field(default_factory=dict)
    cut_short: bool = False


Script = Callable[[Request], Answer | None]


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: "Server"

    def answer(self) -> None:
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        answer = self.server.answer(Request(self.command, self.path, self.headers, body))
        self.close_connection = answer.status == 0 or answer.cut_short
        if answer.status == 0:
            self.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, pack("ii", 1, 0))
            self.connection.close()
            return
        self.send_response(answer.status)
        length = str(len(answer.body) + answer.cut_short)
        for name, value in {"Content-Length": length, **answer.headers}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(b"" if self.command == "HEAD" else answer.body)

    do_GET = do_HEAD = do_PUT = do_POST = answer

    def log_message(self, *_: object) -> None:
        pass


class Server(ThreadingHTTPServer):
    """Stores and serves objects, unless its `script` gives another answer to a request."""

    def __init__(self, listener: socket.socket, script: Script, scheme: str) -> None:
        super().__init__(listener.getsockname(), Handler, bind_and_activate=False)
        self.socket.close()
        self.socket, self.script = listener, script
        self.url = "{}://{}:{}".format(scheme, *listener.getsockname())
        self.objects: dict[str, bytes] = {}
        self.requests: list[Request] = []
        self._lock = threading.Lock()

    def answer(self, request: Request) -> Answer:
        with self._lock:
            self.requests.append(request)
            if answer := self.script(request):
                return answer
            if request.method == "PUT":
                self.objects[request.path] = request.body
                return Answer(200)
            found = self.objects.get(request.path)
            return s3_error(404, "NoSuchKey") if found is None else Answer(200, found)


def s3_error(status: int, code: str, more: str = "") -> Answer:
    return Answer(status, f'<?xml version="1.0"?><Error><Code>{code}</Code>{more}</Error>'.encode())


@dataclass
class Compiled:
    kernels: int  # How many were compiled, and not found.
    warning: str


class Site(ExitStack):
    """A network namespace, and a folder with a model, a signing key and a certificate.

    `on` is the command that runs another in the namespace, with the variables of `environment`.
    """

    def __init__(self, folder: Path) -> None:
        super().__init__()
        self.folder = folder
        self._channel, theirs = socket.socketpair()
        start = ["unshare", "-rn", "sh", "-c", 'ip link set lo up && exec "$0" -c "$1"']
        with theirs:
            command = [*start, sys.executable, LISTENER]
            self._holder = subprocess.Popen(command, stdin=theirs.fileno())
        self.callback(self._holder.wait)
        self.callback(self._channel.close)
        self.listen().close()  # The namespace exists once this returns.
        self.environment = {
            "PATH": os.environ["PATH"],
            "HOME": str(folder),
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_ENDPOINT_URL_STS": "https://localhost",
            "AWS_CA_BUNDLE": str(folder / "server.crt"),
        }
        write_perceptron(folder / "m.onnx", [4, 8, 16])
        self.kiln("keys", "signing", "ci")
        request = "req -x509 -nodes -newkey rsa:2048 -keyout server.key -out server.crt -subj /CN=x"
        names = ["-addext", "subjectAltName=IP:127.0.0.1,DNS:localhost"]
        openssl = [str(cache_servers.programs() / "openssl"), *request.split(), *names]
        subprocess.run(openssl, cwd=folder, check=True, capture_output=True)

    @property
    def on(self) -> list[str]:
        enter = ["nsenter", "-t", str(self._holder.pid), "--preserve-credentials", "-U", "-n"]
        return [*enter, "env", "-i", *map("=".join, self.environment.items())]

    def listen(self, host: str = "127.0.0.1", port: int = 0) -> socket.socket:
        self._channel.send(f"{host} {port}".encode())
        return socket.socket(fileno=socket.recv_fds(self._channel, 1, 1)[1][0])

    def serve(
        self,
        script: Script = lambda _: None,
        host: str = "127.0.0.1",
        port: int = 0,
        tls: bool = False,
    ) -> Server:
        listener = self.listen(host, port)
        if tls:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(self.folder / "server.crt", self.folder / "server.key")
            listener = context.wrap_socket(listener, server_side=True)
        server = self.enter_context(Server(listener, script, "https" if tls else "http"))
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        self.callback(server.shutdown)
        return server

    def serve_s3(self, script: Script = lambda _: None) -> Server:
        server = self.serve(script)
        self.environment["AWS_ENDPOINT_URL_S3"] = server.url
        return server

    def kiln(self, *arguments: str, status: int = 0) -> str:
        """Returns all that the command printed."""
        command = [*self.on, str(KILN), *arguments]
        done = subprocess.run(command, cwd=self.folder, capture_output=True, text=True, check=False)
        assert done.returncode == status, done.stderr
        return done.stdout + done.stderr

    def compile(self, url: str, *flags: str, store: str = "") -> Compiled:
        """Starts with an empty store, unless one is named."""
        where = ["--store", store or uuid.uuid4().hex[:8], "--remote-cache", url]
        self.kiln("compile", "m.onnx", "-j1", "--report=report.json", *where, *flags)
        report = json.loads((self.folder / "report.json").read_text())
        return Compiled(report["kernels"]["compiled"], report["warning"] or "")
