"""Times layers whose products share a kernel, beside the same layers with those merges prevented.

Run it with benchmarks/run merges. Every output is checked before it is timed.
"""

import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import onnx

import spread
from graph_builder import Case, GraphBuilder
from kiln_python import TOLERANCE, Session, compile_model, relative_error
from tables import header, row
from timing import interleaved

LAYERS = 4
ROUNDS = 15


class Layers:
    """Layers with an input each. With `apart`, no two of their products can be merged."""

    def __init__(self, apart: bool, shape: tuple[int, ...]) -> None:
        self.g = GraphBuilder(np.random.default_rng(0))
        self.apart = apart
        self.data = self.g.normal(*shape)
        self.x = ""
        self.extra_outputs: list[str] = []

    def add(self, layer: Callable[["Layers"], str]) -> str:
        self.x = self.g.input(self.data)
        return layer(self)

    def weight(self, *shape: int) -> np.ndarray:
        return self.g.normal(*shape) / np.float32(8)

    def between(self, value: str) -> str:
        """A second reader, of one element, keeps the value in memory."""
        if self.apart:
            rank = self.data.ndim
            self.extra_outputs.append(self.g("Slice", value, [0] * rank, [1] * rank))
        return value

    def shared(self) -> str:
        """The same array, which the compiler takes for another under a second name."""
        return self.g.input(self.data) if self.apart else self.x

    def inverted_block(self, within: int, stride: int) -> str:
        g, channels = self.g, self.data.shape[3]
        image = g("Transpose", self.x, perm=[0, 3, 1, 2])
        wide = self.between(g("Relu", g("Conv", image, self.weight(within, channels, 1, 1))))
        filters = self.weight(within, 1, 3, 3)
        wide = g("Conv", wide, filters, group=within, strides=[stride] * 2, pads=[1] * 4)
        narrow = g("Conv", self.between(g("Relu", wide)), self.weight(24, within, 1, 1))
        return g("MaxPool", narrow, kernel_shape=[1, 1], strides=self.data.shape[1:3])

    def perceptron(self) -> str:
        g, width = self.g, self.data.shape[1]
        normal = self.between(g("LayerNormalization", self.x, self.weight(width)))
        hidden = self.between(g("Relu", g("MatMul", normal, self.weight(width, 4 * width))))
        return g("MatMul", hidden, self.weight(4 * width, width))

    def gate(self, hidden: int) -> str:
        g, width = self.g, self.data.shape[1]
        gate, up = (g("MatMul", self.shared(), self.weight(width, hidden)) for _ in range(2))
        return g("Mul", g("Mul", gate, g("Sigmoid", gate)), up)

    def projections(self) -> str:
        g, width = self.g, self.data.shape[1]
        parts = [g("MatMul", self.shared(), self.weight(width, width)) for _ in range(3)]
        # The softmax keeps each product from taking the others into its epilogue.
        return g("Sum", *[g("Softmax", part) for part in parts])


FORMS: dict[str, tuple[tuple[int, ...], Callable[[Layers], str]]] = {
    "inverted block of stride 2, 112 x 112 x 96": (
        (1, 112, 112, 16),
        lambda layers: layers.inverted_block(96, 2),
    ),
    "inverted block of stride 1, 56 x 56 x 144": (
        (1, 56, 56, 24),
        lambda layers: layers.inverted_block(144, 1),
    ),
    "norm and perceptron, 3,136 x 64": ((3136, 64), Layers.perceptron),
    "gate, 128 x 576 x 1,536": ((128, 576), lambda layers: layers.gate(1536)),
    "queries, keys and values, 1 x 768": ((1, 768), Layers.projections),
    "queries, keys and values, 128 x 768": ((128, 768), Layers.projections),
}


def case_of(name: str, apart: bool) -> Case:
    shape, layer = FORMS[name]
    layers = Layers(apart, shape)
    outputs = [layers.add(layer) for _ in range(LAYERS)]
    return layers.g.case([*outputs, *layers.extra_outputs])


def speed_ups(name: str, scratch: Path) -> list[spread.Estimate]:
    """On one thread and on two."""
    runs: list[list[Callable[[], list[np.ndarray]]]] = []
    for apart in True, False:
        case, bundle = case_of(name, apart), scratch / f"{apart}.kiln"
        onnx.save(case.fixed, scratch / "model.onnx")
        compile_model(scratch / "model.onnx", bundle, "--store", scratch / "store")
        runs.append([partial(Session(bundle, threads).run, case.inputs) for threads in (1, 2)])
    if not relative_error(runs[0][0]()[0], runs[1][0]()[0]) <= TOLERANCE:
        sys.exit(f"the results for {name} differ")
    pairs = (interleaved(pair, ROUNDS) for pair in zip(*runs, strict=True))
    return [spread.median(spread.ratios(*times)) for times in pairs]


def main() -> None:
    header("layer", "speed-up from merging", "on two threads")
    with tempfile.TemporaryDirectory() as scratch:
        for name in FORMS:
            row(name, *speed_ups(name, Path(scratch)))


if __name__ == "__main__":
    main()
