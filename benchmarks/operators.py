"""Looks for cliffs: times drawn operators and small graphs beside ONNX Runtime, worst first.

Run it with `benchmarks/run operators`. Each case is compiled with fixed and with open shapes, and
its outputs are checked before it is timed. Times are medians of interleaved runs on one thread.
"""

import argparse
import statistics
import tempfile
import zlib
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import onnx
import onnxruntime

import spread
import tables
import timing
from graph_builder import Case, GraphBuilder
from kiln_python import Session, compile_models, relative_error
from operator_cases import FAMILIES

TOLERANCE = 1e-2  # It has room for float16, and for a quantised value that rounds the other way.


@dataclass
class Row:
    name: str
    summary: str
    peer_milliseconds: float
    fixed: spread.Estimate
    opened: spread.Estimate

    @property
    def worst(self) -> float:
        return min(self.fixed.value, self.opened.value)


def draw(name: str, seed: int) -> Case:
    builder = GraphBuilder(np.random.default_rng([zlib.crc32(name.encode()), seed]))
    return builder.case(FAMILIES[name](builder))


def summary_of(case: Case) -> str:
    """Names the operators, the first one's integer and text attributes, and the first input."""
    graph = case.fixed.graph
    values = {each.name: onnx.helper.get_attribute_value(each) for each in graph.node[0].attribute}
    settings = [f"{key}={x.decode() if isinstance(x, bytes) else x}" for key, x in values.items()]
    for tensor in graph.initializer[:1]:
        small = np.prod(tensor.dims) <= 8
        settings.append(str(onnx.numpy_helper.to_array(tensor) if small else list(tensor.dims)))
    first = next(iter(case.inputs.values()))
    operators = " ".join(node.op_type for node in graph.node)
    return f"{operators} on {first.dtype}{list(first.shape)} {' '.join(settings)}".strip()


def measure(name: str, case: Case, folder: Path, rounds: int) -> Row:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 3
    peer = onnxruntime.InferenceSession(case.fixed.SerializeToString(), options)
    expected = peer.run(None, case.inputs)
    actions: list[timing.Action] = [partial(peer.run, None, case.inputs)]
    for form in "fixed", "open":
        run = partial(Session(folder / f"{name}-{form}.kiln").run, case.inputs)
        if max(map(relative_error, expected, run())) > TOLERANCE:
            raise AssertionError(f"{name} with {form} shapes is wrong: {summary_of(case)}")
        actions.append(run)
    theirs, *ours = timing.interleaved(actions, rounds, turn_seconds=0.005)
    fixed, opened = (spread.median(spread.ratios(theirs, times)) for times in ours)
    return Row(name, summary_of(case), statistics.median(theirs), fixed, opened)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("families", nargs="*", default=list(FAMILIES), metavar="FAMILY")
    parser.add_argument("--draws", type=int, default=4, help="of each family")
    parser.add_argument("--seed", type=int, default=0, help="of the first draw")
    parser.add_argument("--rounds", type=int, default=spread.LEAST_ROUNDS)
    parser.add_argument("--show", type=int, default=30, help="how many of the worst to list")
    parser.add_argument("--keep", type=Path, metavar="DIR", help="for the models and bundles")
    arguments = parser.parse_args()
    seeds = range(arguments.seed, arguments.seed + arguments.draws)
    drawn = {f"{name}-{seed}": (name, seed) for name in arguments.families for seed in seeds}
    with tempfile.TemporaryDirectory() as scratch:
        folder = arguments.keep or Path(scratch)
        folder.mkdir(exist_ok=True)
        paths = []
        for name, key in drawn.items():
            case = draw(*key)
            for form, model in ("fixed", case.fixed), ("open", case.opened):
                paths.append(folder / f"{name}-{form}.onnx")
                onnx.save(model, paths[-1])
        for result in compile_models(*paths, "-o", folder, "--store", folder / "store")["models"]:
            if result["error"]:
                raise AssertionError(result["error"])
        rows = [measure(name, draw(*key), folder, arguments.rounds) for name, key in drawn.items()]
    tables.header("case", "graph", "ONNX Runtime, ms", "over Kiln, fixed", "over Kiln, open")
    for row in sorted(rows, key=lambda row: row.worst)[: arguments.show]:
        tables.row(row.name, row.summary, f"{row.peer_milliseconds:.3f}", row.fixed, row.opened)
    fixed = statistics.geometric_mean(row.fixed.value for row in rows)
    opened = statistics.geometric_mean(row.opened.value for row in rows)
    slower = sum(row.worst < 1 for row in rows)
    print(f"\nOver {len(rows)} cases, the means are {fixed:.2f} (fixed) and {opened:.2f} (open).")
    print(f"{slower} are slower than ONNX Runtime in a form, and", end=" ")
    print(f"{sum(row.worst < 0.5 for row in rows)} take over twice its time.")


if __name__ == "__main__":
    main()
