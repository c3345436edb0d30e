"""Builds small ONNX models together with their inputs, for tests and benchmarks of operators."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

OTHER_OPSETS = {"com.microsoft": 1, "ai.onnx.ml": 3}


@dataclass
class Case:
    """One graph, as a model with fixed shapes and as one with some dimensions left open."""

    fixed: onnx.ModelProto
    opened: onnx.ModelProto
    inputs: dict[str, np.ndarray]


class GraphBuilder:
    """Values are names. Where a node is given anything else, that becomes an initializer."""

    def __init__(self, random: np.random.Generator, opset: int = 21) -> None:
        self.random = random
        self.opset = opset
        self.nodes: list[onnx.NodeProto] = []
        self.functions: list[onnx.FunctionProto] = []
        self.other_opsets = dict(OTHER_OPSETS)
        self._inputs: dict[str, np.ndarray] = {}
        self._open_axes: dict[str, Sequence[int]] = {}
        self._initializers: list[onnx.TensorProto] = []
        self._count = 0

    def pick(self, *options: Any) -> Any:
        return options[self.random.integers(len(options))]

    def between(self, least: int, most: int) -> int:
        return int(self.random.integers(least, most + 1))

    def normal(self, *shape: int, dtype: Any = np.float32) -> np.ndarray:
        return np.asarray(self.random.standard_normal(shape), dtype)

    def whole(self, low: int, high: int, *shape: int, dtype: Any = np.int64) -> np.ndarray:
        """Integers from `low` up to but not including `high`."""
        return np.asarray(self.random.integers(low, high, shape), dtype)

    def name(self) -> str:
        self._count += 1
        return f"v{self._count}"

    def input(self, data: np.ndarray, *open_axes: int) -> str:
        name = self.name()
        self._inputs[name] = np.asarray(data)
        self._open_axes[name] = open_axes
        return name

    def value(self, given: Any) -> str:
        if given is None or isinstance(given, str):
            return given or ""
        is_tensor = isinstance(given, onnx.TensorProto)
        tensor = given if is_tensor else numpy_helper.from_array(np.asarray(given))
        tensor.name = self.name()
        self._initializers.append(tensor)
        return str(tensor.name)

    def several(self, op: str, count: int, *inputs: Any, **attributes: Any) -> list[str]:
        """Adds a node with `count` outputs. An attribute that is None is left out."""
        domain, _, name = op.rpartition(".")
        names = [self.value(given) for given in inputs]
        outputs = [self.name() for _ in range(count)]
        self.nodes.append(helper.make_node(name, names, outputs, domain=domain, **attributes))
        return outputs

    def __call__(self, op: str, *inputs: Any, **attributes: Any) -> str:
        return self.several(op, 1, *inputs, **attributes)[0]

    def take_graph(self, first: int, inputs: Sequence[Any], outputs: Sequence[Any]) -> Any:
        """Removes the nodes from position `first` on, and returns them as a nested graph."""
        nodes, self.nodes = self.nodes[first:], self.nodes[:first]
        ports = [onnx.ValueInfoProto(name=x) if isinstance(x, str) else x for x in outputs]
        return helper.make_graph(nodes, self.name(), list(inputs), ports)

    def case(self, outputs: str | Sequence[str]) -> Case:
        names = [outputs] if isinstance(outputs, str) else outputs
        return Case(self._model(names, False), self._model(names, True), self._inputs)

    def _model(self, outputs: Sequence[str], opened: bool) -> onnx.ModelProto:
        ports = []
        for name, data in self._inputs.items():
            axes = self._open_axes[name] if opened else ()
            shape = [f"axis{d}" if d in axes else size for d, size in enumerate(data.shape)]
            kind = helper.np_dtype_to_tensor_dtype(data.dtype)
            ports.append(helper.make_tensor_value_info(name, kind, shape))
        results = [onnx.ValueInfoProto(name=name) for name in outputs]
        graph = helper.make_graph(self.nodes, "case", ports, results, self._initializers)
        versions = {"": self.opset, **self.other_opsets}
        opsets = [helper.make_opsetid(domain, version) for domain, version in versions.items()]
        return helper.make_model(
            graph, ir_version=10, opset_imports=opsets, functions=self.functions
        )
