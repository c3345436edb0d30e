"""The folder that spares a later process the export and the compile.

Every file is renamed into place when it is complete, so processes share the folder without locks.
A file that is damaged, or of another version, counts as missing.
"""

import contextlib
import hashlib
import json
import os
import shutil
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ._reporting import Refusal, warn_once

HEADER = b"kiln-torch 1\n"
ABANDONED_SECONDS = 24 * 3600
_SCRATCH = "kiln-scratch-"
_ANY_KEY = "[0-9a-f]" * 64


def _seal(key: str, body: bytes) -> bytes:
    return HEADER + hashlib.sha256(key.encode() + body).hexdigest().encode() + b"\n" + body


class Cache:
    def __init__(self, folder: Path, most_bytes: int) -> None:
        self._folder = folder
        self._most_bytes = most_bytes

    def records(self, key: str) -> Iterator[dict[str, Any]]:
        """Yields the intact records under a key, or raises the Refusal that is stored there."""
        for path in sorted(self._folder.glob(f"{key}-*.record")):
            try:
                content = path.read_bytes()
            except OSError:
                continue
            body = content.split(b"\n", 2)[-1]
            if content != _seal(key, body):
                continue
            self._mark_used(path)
            record = json.loads(body)
            if "refusal" in record:
                raise Refusal(record["refusal"], record["nodes"])
            yield record

    def add_record(self, key: str, record: dict[str, Any]) -> None:
        body = json.dumps(record).encode()
        with self.scratch() as folder:
            (folder / "new").write_bytes(_seal(key, body))
            self._add(folder / "new", f"{key}-{hashlib.sha256(body).hexdigest()[:16]}.record")

    @contextlib.contextmanager
    def noting_refusal(self, key: str) -> Iterator[None]:
        try:
            yield
        except Refusal as refusal:
            if refusal.lasting:
                self.add_record(key, {"refusal": refusal.reason, "nodes": refusal.nodes})
            raise

    def bundle(self, key: str) -> Path:
        """Returns where the bundle is, if there is one. It has its own version and checksums."""
        path = self._folder / f"{key}.kiln"
        self._mark_used(path)
        return path

    def add_bundle(self, key: str, bundle: Path) -> None:
        """Moves a file from a folder of `scratch` into the cache."""
        self._add(bundle, f"{key}.kiln")

    @contextlib.contextmanager
    def scratch(self) -> Iterator[Path]:
        try:
            self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            folder = tempfile.TemporaryDirectory(prefix=_SCRATCH, dir=self._folder)
        except OSError as error:
            self._warn(error)
            folder = tempfile.TemporaryDirectory(prefix=_SCRATCH)
        with folder as name:
            yield Path(name)

    def _warn(self, error: OSError) -> None:
        warn_once(f"Kiln cannot write to its cache {self._folder}: {error.strerror}")

    def _mark_used(self, path: Path) -> None:
        with contextlib.suppress(OSError):
            os.utime(path)

    def _add(self, file: Path, name: str) -> None:
        if file.parent.parent != self._folder:
            return
        try:
            file.replace(self._folder / name)
        except OSError as error:
            self._warn(error)
        self._evict()

    def _evict(self) -> None:
        """Removes the files that were used longest ago. A process that has one open goes on."""
        for folder in self._folder.glob(_SCRATCH + "*"):
            with contextlib.suppress(OSError):
                if time.time() - folder.stat().st_mtime > ABANDONED_SECONDS:
                    shutil.rmtree(folder)
        files = []
        for pattern in (f"{_ANY_KEY}.kiln", f"{_ANY_KEY}-*.record"):
            for path in self._folder.glob(pattern):
                with contextlib.suppress(OSError):
                    files.append((path.stat(), path))
        total = 0
        for status, path in sorted(files, key=lambda file: -file[0].st_mtime):
            if total + status.st_size <= self._most_bytes:
                total += status.st_size
            else:
                with contextlib.suppress(OSError):
                    path.unlink()
