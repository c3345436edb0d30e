"""Markdown tables on standard output."""

import statistics
from collections.abc import Sequence


def figure(value: float | None) -> str:
    if value is None:
        return "fails"
    return f"{value:,.{0 if value >= 100 else 1 if value >= 10 else 2}f}"


def mean_of(ratios: Sequence[float | None]) -> str:
    """The geometric mean of those that exist."""
    known = [ratio for ratio in ratios if ratio]
    return figure(statistics.geometric_mean(known) if known else None)


def row(*cells: object) -> None:
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def header(*cells: str) -> None:
    print()
    row(*cells)
    row(*["---"] * len(cells))
