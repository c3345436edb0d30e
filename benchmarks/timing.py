"""How the benchmarks take times."""

import operator
import statistics
import time
from collections.abc import Callable, Sequence


def seconds_of(action: Callable[[], object]) -> float:
    start = time.perf_counter()
    action()
    return time.perf_counter() - start


def interleaved(
    actions: Sequence[Callable[[], object]], rounds: int, pause: float = 0
) -> list[float]:
    """The median milliseconds of each action. They take turns, three runs at a time."""
    times: list[list[float]] = [[] for _ in actions]
    for _ in range(rounds):
        for action, own in zip(actions, times, strict=True):
            time.sleep(pause)
            action()
            own.extend(seconds_of(action) for _ in range(3))
    return [1e3 * statistics.median(own) for own in times]


def paired(actions: Sequence[Callable[[], object]], rounds: int) -> list[float]:
    """The first's median milliseconds, and for the others that times their median ratio to it.

    Neighbours in time meet the same noise, so this tells smaller differences than medians do.
    """
    times: list[list[float]] = [[] for _ in actions]
    turns = list(zip(actions, times, strict=True))
    for _ in range(rounds):
        for action, own in turns:
            own.append(seconds_of(action))
        turns.reverse()
    first = 1e3 * statistics.median(times[0])
    return [first * statistics.median(map(operator.truediv, own, times[0])) for own in times]
