"""Times the field fleet through the plugin, beside plain ONNX Runtime and the bare bundle.

Run it with `benchmarks/run plugin`. Outputs are checked before they are timed. All three are called
through their Python APIs, in interleaved turns.
"""

import argparse
import statistics
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import onnxruntime

import field_fleet
import spread
import tables
import timing
from kiln_python import compile_model, kiln

from kiln import onnxruntime as plugin  # isort: skip (kiln_python has found the package.)

ALLOWED_SHARE, ALLOWED_MILLISECONDS = 1.05, 0.02


@dataclass
class Row:
    name: str
    peer_milliseconds: float
    milliseconds: float
    lead: spread.Estimate  # Plain ONNX Runtime's time over the plugin's.
    cost: spread.Estimate  # The plugin's time over the bare bundle's.
    extra_milliseconds: float

    def is_within_allowance(self) -> bool:
        return self.cost.value <= ALLOWED_SHARE or self.extra_milliseconds <= ALLOWED_MILLISECONDS


def sessions_of(model: Path, scratch: Path, threads: int) -> list[Any]:
    """Returns plain ONNX Runtime's session, one with the plugin, and the bare bundle's."""
    bundle, store = scratch / "model.kiln", scratch / "store"
    compile_model(model, bundle, "--store", store)
    with_plugin = plugin.InferenceSession(model, field_fleet.peer_options(threads), store=store)
    return [
        field_fleet.peer_session(model, threads),
        with_plugin,
        kiln.load(bundle, threads=threads),
    ]


def measure(name: str, path: Path, scratch: Path, threads: int, rounds: int) -> Iterator[Row]:
    judged = field_fleet.judged_path(path)
    checked = sessions_of(judged, scratch, threads)
    timed = checked if judged == path else sessions_of(path, scratch, threads)
    for case, inputs in field_fleet.cases_of(path).items():
        expected, *ours = (field_fleet.as_arrays(each.run(None, inputs)) for each in checked)
        if not all(field_fleet.FLEET[name].judge(expected, outputs) <= 1 for outputs in ours):
            raise AssertionError(f"{name} is wrong on the case {case}")
        runs = [partial(each.run, None, inputs) for each in timed]
        theirs, through, bare = timing.interleaved(runs, rounds)
        yield Row(
            f"{name} {case}",
            statistics.median(theirs),
            statistics.median(through),
            spread.median(spread.ratios(theirs, through)),
            spread.median(spread.ratios(through, bare)),
            statistics.median(a - b for a, b in zip(through, bare, strict=True)),
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    field_fleet.add_arguments(parser)
    parser.add_argument("--rounds", type=int, default=spread.LEAST_ROUNDS)
    parser.add_argument("--threads", type=int, default=1)
    arguments = parser.parse_args()
    paths = field_fleet.chosen_paths(arguments)
    peer = f"ONNX Runtime {onnxruntime.__version__}, ms"
    tables.header("model and case", peer, "plugin, ms", "lead", "over the bundle", "more, µs")
    rows = []
    with tempfile.TemporaryDirectory(dir=arguments.folder) as scratch:
        for name, path in paths.items():
            for row in measure(name, path, Path(scratch), arguments.threads, arguments.rounds):
                times = f"{row.peer_milliseconds:.4g}", f"{row.milliseconds:.4g}"
                extra = f"{1e3 * row.extra_milliseconds:.0f}"
                tables.row(row.name, *times, row.lead, row.cost, extra)
                rows.append(row)
    worst = min(rows, key=lambda row: row.lead.value)
    lead = tables.mean_of([row.lead.value for row in rows])
    cost = tables.mean_of([row.cost.value for row in rows])
    print(f"\nOver {len(rows)} cases, the geometric mean of the lead is {lead}.")
    print(f"The least is {worst.lead}, for {worst.name}.")
    print(f"The plugin takes {cost} times as long as the bare bundle.")
    over = ", ".join(row.name for row in rows if not row.is_within_allowance())
    print(f"It takes more than both 5% and 20 µs longer for: {over or 'none'}.")


if __name__ == "__main__":
    main()
