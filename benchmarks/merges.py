"""Times two ways of merging kernels that the compiler leaves out, by writing them as models.

Run it with benchmarks/run merges. Each merged form gets fixed shapes, and nothing has to join its
parts, so it is timed at its best.
"""

import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import onnx

import spread
from graph_builder import Case, GraphBuilder
from kiln_python import Session, compile_model
from tables import header, row
from timing import interleaved

LAYERS = 6
ROUNDS = 11
# The channels before, within and after a block, its depthwise filter and stride, and the image.
BLOCKS = [
    (16, 96, 24, 3, 2, 112),
    (24, 144, 24, 3, 1, 56),
    (24, 144, 40, 5, 2, 56),
    (40, 240, 40, 5, 1, 28),
]
BANDS = [4, 7, 14]


def projections(rows: int, width: int, merged: bool) -> Case:
    """Layers that multiply their input by three matrices, or by one that is three times as wide."""
    g = GraphBuilder(np.random.default_rng(0))
    x = g.input(g.normal(rows, width))
    for _ in range(LAYERS):
        weights = [g.normal(width, width) / width for _ in range(3)]
        if merged:
            parts = g.several("Split", 3, g("MatMul", x, np.hstack(weights)), axis=1, num_outputs=3)
        else:
            parts = [g("MatMul", x, weight) for weight in weights]
        # The softmax keeps each product from taking the others into its epilogue.
        x = g("Sum", *(g("Softmax", part) for part in parts))
    return g.case(x)


def blocks(block: tuple[int, ...], band: int | None) -> Case:
    """Expanding, depthwise and projecting convolutions, for `band` rows of the result at a time."""
    before, within, after, taps, stride, side = block
    g = GraphBuilder(np.random.default_rng(0))
    x = g("Conv", g.input(g.normal(1, 16, side, side)), g.normal(before, 16, 1, 1))
    pad, band = taps // 2, band or side // stride
    samples = []
    for _ in range(LAYERS):
        shapes = (within, before, 1, 1), (within, 1, taps, taps), (after, within, 1, 1)
        expand, depthwise, project = (g.value(g.normal(*shape)) for shape in shapes)
        for top in range(0, side // stride, band):
            first, end = top * stride - pad, (top + band - 1) * stride - pad + taps
            wide = g(
                "Relu", g("Conv", g("Slice", x, [max(first, 0)], [min(end, side)], [2]), expand)
            )
            pads = [max(-first, 0), pad, max(end - side, 0), pad]
            wide = g(
                "Relu", g("Conv", wide, depthwise, group=within, strides=[stride] * 2, pads=pads)
            )
            samples.append(
                g("MaxPool", g("Conv", wide, project), kernel_shape=[1, 1], strides=[side] * 2)
            )
    return g.case(g("Sum", *samples))


def speed_ups(cases: list[Case], scratch: Path) -> list[spread.Estimate]:
    """Of each case after the first, over the first."""
    calls: list[Callable[[], object]] = []
    for number, case in enumerate(cases):
        onnx.save(case.fixed, scratch / "model.onnx")
        compile_model(
            scratch / "model.onnx", scratch / f"{number}.kiln", "--store", scratch / "store"
        )
        calls.append(partial(Session(scratch / f"{number}.kiln").run, case.inputs))
    apart, *merged = interleaved(calls, ROUNDS)
    return [spread.median(spread.ratios(apart, each)) for each in merged]


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        header("rows x width", "speed-up from one product in place of three")
        for rows, width in [(1, 768), (16, 768), (128, 384), (128, 768)]:
            cases = [projections(rows, width, merged) for merged in (False, True)]
            row(f"{rows} x {width}", *speed_ups(cases, Path(scratch)))
        header(
            "channels, filter, stride and image",
            *(f"speed-up in bands of {rows} rows" for rows in BANDS),
        )
        for block in BLOCKS:
            cases = [blocks(block, band) for band in [None, *BANDS]]
            row("{} to {} to {}, {}, {}, {}".format(*block), *speed_ups(cases, Path(scratch)))


if __name__ == "__main__":
    main()
