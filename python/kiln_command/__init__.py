"""Holds the `kiln` program, apart from the package `kiln` so that it starts without NumPy."""

import os
import signal
import sys


def path() -> str:
    return os.environ.get("KILN_COMMAND") or os.path.join(os.path.dirname(__file__), "bin", "kiln")


def main() -> None:
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    os.execvp(path(), ["kiln", *sys.argv[1:]])
