"""How the backend says what it has done, and what it has left to PyTorch."""

import warnings
from collections.abc import Iterable
from dataclasses import dataclass, replace


class FallbackWarning(UserWarning):
    """Says that something runs in PyTorch, or more slowly than it could, and why."""


class Refusal(Exception):
    """Kiln cannot take the nodes at these positions of a graph, or any of it if there are none."""

    def __init__(self, reason: str, nodes: Iterable[int] = (), *, lasting: bool = True) -> None:
        super().__init__(reason)
        self.reason = reason
        self.nodes = sorted(set(nodes))
        self.lasting = lasting  # Another try would end in the same way, so it may be cached.


@dataclass
class Statistics:
    exports: int = 0  # Graphs that were given to the ONNX exporter.
    compiles: int = 0  # Runs of `kiln compile`. New weights need one, but it compiles no kernel.
    kiln_runs: int = 0
    pytorch_runs: int = 0  # Runs of whole graphs, or of parts of them, that Kiln could not take.


counts = Statistics()
_said: set[str] = set()


def statistics() -> Statistics:
    """Returns what the backend has done in this process so far."""
    return replace(counts)


def warn_once(message: str) -> None:
    # Python's own filter forgets what it has shown whenever PyTorch changes the filters.
    if message not in _said:
        warnings.warn(message, FallbackWarning, stacklevel=2)
        _said.add(message)


def warn_of_fallback(reason: str, *, whole: bool) -> None:
    warn_once(f"Kiln leaves {'a graph' if whole else 'part of a graph'} to PyTorch: {reason}")


def summary_of(error: BaseException) -> str:
    """Describes the error's first cause, since the exporter wraps it in pages of advice."""
    while error.__cause__ is not None:
        error = error.__cause__
    first, *rest = str(error).strip().splitlines() or [""]
    # PyTorch lists the dimensions that could not stay open below a heading.
    items = [line.strip() for line in rest if line.startswith("  - ")]
    return f"{type(error).__name__}: " + " ".join([first, *items[:1]])[:400]
