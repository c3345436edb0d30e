"""The statistics of the benchmarks, on seeded synthetic times."""

import random

import pytest

import spread


def noisy(generator: random.Random, centre: float, rounds: int = 15) -> list[float]:
    return [centre * generator.lognormvariate(0, 0.05) for _ in range(rounds)]


def test_pairing_cancels_slow_spells() -> None:
    load = [1, 1, 3, 3, 1, 2, 2]
    ratios = spread.ratios([12 * each for each in load], [10 * each for each in load])
    assert str(spread.median(ratios)) == "1.20 (1.20 to 1.20)"


def test_rounds_must_match_and_be_enough() -> None:
    with pytest.raises(ValueError):
        spread.ratios([1, 2], [1])
    with pytest.raises(ValueError, match="at least 6 rounds"):
        spread.geometric_mean([[1] * 6, [1] * 5])


def test_an_outlier_does_not_move_the_interval() -> None:
    estimate = spread.median([*noisy(random.Random(1), 1.2), 50])
    assert 1.1 < estimate.low < estimate.value < estimate.high < 1.3


def test_most_intervals_hold_the_true_value(monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setattr(spread, "RESAMPLES", 200)
    generator = random.Random(2)
    estimates = [
        spread.geometric_mean([noisy(generator, 1), noisy(generator, 4)]) for _ in range(200)
    ]
    assert 180 <= sum(each.low <= 2 <= each.high for each in estimates) < 200


def test_more_rounds_narrow_the_interval() -> None:
    few, many = (spread.median(noisy(random.Random(3), 1, rounds)) for rounds in (10, 160))
    assert many.high - many.low < (few.high - few.low) / 2


def test_the_fastest_is_chosen_by_its_median() -> None:
    assert spread.fastest([1, 9, 9], [5, 5, 50]) == [5, 5, 50]


@pytest.mark.parametrize(
    ("one", "two", "at_peak", "expected"),
    [
        (100, 52, 90, []),
        (100, 47, None, []),
        (100, 120, 105, []),
        (140, 50, 50, ["Kiln is 2.80 times as fast on two threads as on one"]),
        (100, 90, 120, ["Kiln runs at 120% of the FMA peak on one thread"]),
        (100, 46, 105, ["Kiln runs at 114% of the FMA peak on two threads"]),
    ],
)
def test_impossibilities(
    one: float, two: float, at_peak: float | None, expected: list[str]
) -> None:
    assert spread.impossibilities("Kiln", [one] * 3, [two] * 3, at_peak) == expected


def test_an_impossible_row_is_measured_again(capsys: pytest.CaptureFixture[str]) -> None:
    gains = iter([2.8, 1.9, 1.8])
    assert spread.first_possible("bert", gains.__next__, lambda x: ["too fast"] * (x > 2)) == 1.9
    assert capsys.readouterr().err == "rejected the times of bert: too fast\n"


def test_the_attempts_are_bounded() -> None:
    attempts = iter(range(100))
    with pytest.raises(spread.ImpossibleTimes, match=r"bert .* all 3 attempts \(too fast\)"):
        spread.first_possible("bert", attempts.__next__, lambda _: ["too fast"])
    assert next(attempts) == spread.ATTEMPTS
