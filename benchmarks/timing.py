"""How the benchmarks take times."""

import statistics
import time
from collections.abc import Callable, Sequence

Action = Callable[[], object]

TURN_SECONDS = 0.05
IDLE_SECONDS = 0.01
MOST_IDLE_CHECKS = 50


def seconds_of(action: Action) -> float:
    start = time.perf_counter()
    action()
    return time.perf_counter() - start


def wait_until_idle() -> None:
    """A runtime's threads spin for a while after a run, which would slow the next runtime."""
    for _ in range(MOST_IDLE_CHECKS):
        before = time.process_time()
        time.sleep(IDLE_SECONDS)
        if time.process_time() - before < IDLE_SECONDS / 10:
            return


def take_turn(action: Action, seconds: float = TURN_SECONDS) -> float:
    """The median milliseconds of the runs that fill a turn, after one that warms the caches."""
    wait_until_idle()
    action()
    times: list[float] = []
    while sum(times) < seconds:
        times.append(seconds_of(action))
    return 1e3 * statistics.median(times)


def interleaved(
    actions: Sequence[Action], rounds: int, turn_seconds: float = TURN_SECONDS
) -> list[list[float]]:
    """Each action's milliseconds in each round. The order of turns reverses after every round."""
    times: list[list[float]] = [[] for _ in actions]
    turns = list(zip(actions, times, strict=True))
    for _ in range(rounds):
        for action, own in turns:
            own.append(take_turn(action, turn_seconds))
        turns.reverse()
    return times
