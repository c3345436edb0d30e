"""The statistics of interleaved timings: ratios with intervals, and checks that times are possible.

A list of times has one entry for each round, so entries at the same index were taken together.
"""

import random
import statistics
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeVar

T = TypeVar("T")
Times = Sequence[float]

RESAMPLES = 2000
# With fewer, even the smallest and the largest sample enclose the median less than 95% of the time.
LEAST_ROUNDS = 6
# A second core brings a second cache, and the clock rate varies, so the limits are not exact.
ALLOWANCE = 1.1
ATTEMPTS = 3


@dataclass(frozen=True)
class Estimate:
    """A value and its 95% confidence interval."""

    value: float
    low: float
    high: float

    def __str__(self) -> str:
        return f"{self.value:.2f} ({self.low:.2f} to {self.high:.2f})"


class ImpossibleTimes(Exception):
    """Every attempt at a measurement gave times that the hardware cannot produce."""


def ratios(numerators: Times, denominators: Times) -> list[float]:
    """One for each round. A slow spell of the machine affects both times, and so cancels."""
    return [a / b for a, b in zip(numerators, denominators, strict=True)]


def geometric_mean(groups: Sequence[Sequence[float]]) -> Estimate:
    """Of the groups' medians. The interval is a percentile bootstrap within each group."""
    if min(map(len, groups)) < LEAST_ROUNDS:
        raise ValueError(f"an interval needs at least {LEAST_ROUNDS} rounds")
    generator = random.Random(0)

    def mean(samples: Sequence[Sequence[float]]) -> float:
        return statistics.geometric_mean(map(statistics.median, samples))

    resampled = [
        mean([generator.choices(group, k=len(group)) for group in groups]) for _ in range(RESAMPLES)
    ]
    low, *_, high = statistics.quantiles(resampled, n=40)
    return Estimate(mean(groups), low, high)


def median(samples: Sequence[float]) -> Estimate:
    return geometric_mean([samples])


def fastest(*candidates: Times) -> Times:
    """The one with the lowest median. Choosing anew in each round would reward noise."""
    return min(candidates, key=statistics.median)


def impossibilities(runtime: str, one: Times, two: Times, at_peak: float | None) -> list[str]:
    """Why a runtime's times on one and on two threads cannot be right; empty if they can be.

    `at_peak` is the time that the work would take one thread at the CPU's FMA peak, if known.
    """
    found = []
    gain = statistics.median(ratios(one, two))
    if gain > 2 * ALLOWANCE:
        found.append(f"{runtime} is {gain:.2f} times as fast on two threads as on one")
    for threads, label, times in [(1, "one thread", one), (2, "two threads", two)]:
        share = (at_peak or 0) / threads / statistics.median(times)
        if share > ALLOWANCE:
            found.append(f"{runtime} runs at {share:.0%} of the FMA peak on {label}")
    return found


def first_possible(name: str, measure: Callable[[], T], check: Callable[[T], list[str]]) -> T:
    """Measures until `check` finds nothing wrong, and reports each rejection on standard error."""
    for _ in range(ATTEMPTS):
        result = measure()
        if not (reasons := "; ".join(check(result))):
            return result
        print(f"rejected the times of {name}: {reasons}", file=sys.stderr)
    raise ImpossibleTimes(
        f"the times of {name} were impossible in all {ATTEMPTS} attempts ({reasons}). "
        "Run the benchmark again when nothing else is using the machine."
    )
