"""Where a server gets its bundles: from a file, or from a tag of the registry.

Each source hands out a copy that has no name. So nobody can overwrite a bundle that is being
served, and a server that is killed leaves none behind.
"""

import contextlib
import hashlib
import json
import os
import shutil
import subprocess
import sysconfig
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Protocol

from ._library import KilnError

_BLOCK_BYTES = 1 << 20
# The exit statuses with which `kiln` blames its input, and not the farm or the machine.
_REFUSALS = (1, 2)


@dataclass(frozen=True)
class Version:
    """Something that a source can fetch. Versions differ whenever their bundles do."""

    name: str
    identity: tuple[object, ...]


@dataclass(frozen=True)
class Copy:
    """A private copy of a bundle. Its space is freed once it is neither open nor mapped."""

    file: IO[bytes]
    digest: str
    version: Version

    @property
    def path(self) -> str:
        return f"/proc/self/fd/{self.file.fileno()}"


class Source(Protocol):
    """Its methods raise an OSError for trouble that may pass, and otherwise a KilnError."""

    def versions(self) -> list[Version]:
        """Returns the present version, followed by any earlier ones."""

    def fetch(self, version: Version, similar: Copy | None) -> Copy:
        """Copies a version's bundle. It may take parts of it from `similar`."""


class FileSource:
    """A bundle, or a folder that holds one bundle."""

    def __init__(self, path: Path) -> None:
        self._path = path

    def versions(self) -> list[Version]:
        found = sorted(self._path.glob("[!.]*.kiln")) if self._path.is_dir() else [self._path]
        if len(found) != 1:
            raise KilnError(
                f"{self._path} holds {len(found)} bundles; name one with 'uri', or give a 'tag'"
            )
        status = found[0].stat()
        identity = (status.st_dev, status.st_ino, status.st_size, status.st_ctime_ns)
        return [Version(str(found[0]), identity)]

    def fetch(self, version: Version, similar: Copy | None) -> Copy:
        digest = hashlib.sha256()
        with open(version.name, "rb") as original, contextlib.ExitStack() as on_failure:
            file = on_failure.enter_context(tempfile.TemporaryFile())
            while block := original.read(_BLOCK_BYTES):
                digest.update(block)
                file.write(block)
            file.flush()
            on_failure.pop_all()
        return Copy(file, digest.hexdigest(), version)


class TagSource:
    """A tag, which is read through the `kiln` command.

    `flags` say where the registry is. `key` is the file of a key for it, if not $KILN_KEY. With
    `shared_weights`, the bundles keep their weights in that folder.
    """

    def __init__(
        self,
        tag: str,
        target: str,
        flags: Sequence[str],
        key: Path | None,
        shared_weights: str | None,
    ) -> None:
        folders = os.pathsep.join([sysconfig.get_path("scripts"), *os.get_exec_path()])
        command = os.environ.get("KILN_COMMAND") or shutil.which("kiln", path=folders)
        if command is None:
            raise KilnError(
                "following a tag needs the kiln command: install kiln-compiler, or set KILN_COMMAND"
            )
        self._command = command
        self._tag = tag
        self._target = target
        self._shared_weights = shared_weights
        # A farm whose database is away would keep the command waiting, and with it an unload.
        self._flags = ["--timeout=1m", *flags, *([] if key is None else [f"--key={key}"])]

    def versions(self) -> list[Version]:
        listed = json.loads(self._run(["tag", "list", "--history", "--json"], self._tag))["tags"]
        rows = [row for row in listed if row["tag"] == self._tag]
        if not rows:
            raise KilnError(f"there is no tag '{self._tag}'; kiln tag list shows them")
        present = sorted(row["digest"] for row in rows if row["age"] == 0)
        # Within a version, the targets that need more of a CPU come first.
        rows.sort(key=lambda row: (-row["age"], row["target"]), reverse=True)
        earlier = dict.fromkeys(row["digest"] for row in rows if row["digest"] not in present)
        return [Version(self._tag, tuple(present)), *(Version(each, (each,)) for each in earlier)]

    def fetch(self, version: Version, similar: Copy | None) -> Copy:
        with tempfile.TemporaryDirectory(prefix="kiln-") as folder:
            path = Path(folder, "bundle.kiln")
            words = ["fetch", "-o", str(path), f"--target={self._target}"]
            if self._shared_weights is not None:
                words.append(f"--shared-weights={self._shared_weights}")
            elif similar is not None:
                words.append(f"--reuse={similar.path}")
            shared = [] if similar is None else [similar.file.fileno()]
            digest = self._run(words, version.name, shared).strip()
            # The tag may have moved again since it was listed.
            fetched = version if digest in version.identity else Version(version.name, (digest,))
            return Copy(path.open("rb"), digest, fetched)

    def _run(self, words: Sequence[str], name: str, descriptors: Sequence[int] = ()) -> str:
        done = subprocess.run(
            [self._command, *words, *self._flags, "--", name],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            errors="replace",
            pass_fds=descriptors,
            check=False,
        )
        if done.returncode != 0:
            message = done.stderr.strip().removeprefix("kiln: ")
            kind = KilnError if done.returncode in _REFUSALS else OSError
            raise kind(message or f"kiln ended with {done.returncode}")
        return done.stdout
