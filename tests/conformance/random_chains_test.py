"""Random chains of layers against ONNX Runtime, on images large enough to be computed in bands."""

import numpy as np
import onnxruntime
import pytest

from graph_builder import GraphBuilder
from kiln_python import kiln, relative_error

CHANNELS = (1, 3, 8, 17, 24, 33, 40)


class Chain:
    """A growing chain of layers. Its value is an image, or has its channels last as tokens do."""

    def __init__(self, seed):
        self.b = b = GraphBuilder(np.random.default_rng(seed))
        self.shape = [b.pick(1, 1, 2), b.pick(*CHANNELS), b.between(50, 130), b.between(50, 140)]
        self.x = b.input(b.normal(*self.shape), 0)
        self.axis = 1  # That of the channels.
        self.earlier = []
        self.outputs = []

    def weight(self, *shape):
        return 0.3 * self.b.normal(*shape)

    def product(self, count):
        depth = self.shape[self.axis]
        if self.axis != 1:
            return self.b("MatMul", self.x, self.weight(depth, count))
        bias = self.b.pick(None, self.weight(count))
        return self.b("Conv", self.x, self.weight(count, depth, 1, 1), bias)

    def project(self):
        b, count = self.b, self.b.pick(*CHANNELS)
        form = b.pick("plain", "plain", "plain", "gated", "siblings")
        if form == "siblings":
            self.outputs.append(b("Relu", self.product(count)))
        y = self.product(count)
        self.x = b("Mul", b("Sigmoid", self.product(count)), y) if form == "gated" else y
        self.shape[self.axis] = count

    def slide(self):
        if self.axis != 1:
            return
        b, channels = self.b, self.shape[1]
        taps = [b.pick(1, 2, 3, 3, 3, 5), b.pick(1, 2, 3, 3)]
        strides = [b.pick(1, 2, 2, 3), b.pick(1, 2)]
        pads = [b.between(0, size - 1) for size in taps * 2]
        if min(self.shape[2:]) < max(taps):
            return
        groups, self.shape[1] = b.pick(
            *[(channels, channels)] * 3, (channels, 2 * channels), (1, 9)
        )
        weight = self.weight(self.shape[1], channels // groups, *taps)
        self.x = b("Conv", self.x, weight, group=groups, strides=strides, pads=pads)
        for d in range(2):
            padded = self.shape[2 + d] + pads[d] + pads[2 + d]
            self.shape[2 + d] = (padded - taps[d]) // strides[d] + 1

    def activate(self):
        self.x = self.b(self.b.pick("Relu", "Tanh", "Abs"), self.x)

    def normalise(self):
        self.x = self.b("Softmax", self.x, axis=self.b.pick(self.axis, self.axis, 2))

    def add_earlier(self):
        alike = [x for x, shape in self.earlier if shape == self.shape]
        self.x = self.b("Add", self.x, self.b.pick(*alike))

    def concatenate(self):
        count = self.b.pick(*CHANNELS)
        self.x = self.b("Concat", self.product(count), self.product(5), axis=self.axis)
        self.shape[self.axis] = count + 5

    def move_channels(self):
        order = [0, 2, 3, 1] if self.axis == 1 else [0, 3, 1, 2]
        self.x = self.b("Transpose", self.x, perm=order)
        self.shape = [self.shape[d] for d in order]
        self.axis = 4 - self.axis

    def case(self):
        common = [self.project, self.project, self.slide, self.activate] * 2
        rare = [self.normalise, self.add_earlier, self.concatenate, self.move_channels]
        for _ in range(self.b.between(3, 7)):
            self.earlier.append((self.x, list(self.shape)))
            self.b.pick(*common, *rare)()
        return self.b.case([*self.outputs, self.b("Neg", self.x)])


@pytest.mark.parametrize("first_seed", (0, 30))
def test_chains_match_onnxruntime_on_any_number_of_threads(first_seed, tmp_path):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    for seed in range(first_seed, first_seed + 30):
        chain = Chain(seed)
        case = chain.case()
        peer = onnxruntime.InferenceSession(case.fixed.SerializeToString(), options)
        bundle = kiln.compile(
            chain.b.pick(case.fixed, case.opened),
            store=tmp_path / "store",
            target=chain.b.pick("host", "x86-64-v3", "x86-64-v2"),
            flags=[f"--dump={tmp_path / str(seed)}"],
        )
        alone, shared = (kiln.load(bundle, threads=n).run(None, case.inputs) for n in (1, 3))
        for wanted, got, threaded in zip(peer.run(None, case.inputs), alone, shared, strict=True):
            assert relative_error(wanted, got) <= 1e-4, seed
            np.testing.assert_array_equal(threaded, got)
    assert any("slide(" in each.read_text() for each in tmp_path.rglob("*.schedule"))
