"""A TCP proxy on loopback, as a load balancer is."""

import contextlib
import socket
import threading
from collections.abc import Callable
from urllib.parse import urlsplit


class Proxy(contextlib.ExitStack):
    """Passes connections on to `endpoint`, or accepts and closes them while that is empty.

    Several endpoints, with commas between them, take turns.

    `midway` is called once, when a megabyte has gone one way, and the traffic waits for it.
    """

    def __init__(self, endpoint: str = "", midway: Callable[[], object] = lambda: None) -> None:
        super().__init__()
        self.backend, self.accepted = endpoint, 0
        self._midway = [midway]
        self._server = self.enter_context(socket.create_server(("127.0.0.1", 0)))
        self.callback(self._server.shutdown, socket.SHUT_RDWR)
        self.endpoint = f"tcp://127.0.0.1:{self._server.getsockname()[1]}"
        threading.Thread(target=self._accept, daemon=True).start()

    def _accept(self) -> None:
        with contextlib.suppress(OSError):
            while True:
                near = self._server.accept()[0]
                self.accepted += 1
                backends = self.backend.split(",")
                backend = urlsplit(backends[self.accepted % len(backends)])
                try:
                    far = socket.create_connection((backend.hostname, backend.port or 0))
                except OSError:
                    near.close()
                    continue
                for ends in [(near, far), (far, near)]:
                    threading.Thread(target=self._carry, args=ends, daemon=True).start()

    def _carry(self, source: socket.socket, sink: socket.socket) -> None:
        carried = 0
        with contextlib.suppress(OSError):
            while data := source.recv(1 << 16):
                carried += len(data)
                if carried > 1 << 20 and self._midway:
                    self._midway.pop()()
                sink.sendall(data)
        with contextlib.suppress(OSError):
            sink.shutdown(socket.SHUT_RDWR)
