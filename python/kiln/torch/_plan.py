"""An exported graph, and how a run of its bundle stands in for a run of the graph.

A bundle maps values to values. The plan adds what PyTorch's callers can also see: strides, results
that share memory, and changes to arguments.
"""

import base64
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
import torch
from torch.fx.experimental.symbolic_shapes import SYMPY_INTERP

from ..runtime import Session
from ._arrays import array_of


def input_name(position: int) -> str:
    return f"argument_{position}"


def output_name(index: int) -> str:
    return f"result_{index}"


def variable_name(index: int) -> str:
    """This is how PyTorch's guards name the entries of `Arguments.numbers`."""
    return f"L['t{index}']"


@dataclass
class Plan:
    """`conditions`, `outputs` and `results` are Python expressions of `Arguments.numbers`."""

    model: bytes  # ONNX, with the weights as inputs.
    conditions: str  # The export is right only while this is true.
    # For each output of the model: the type, sizes and strides of a new tensor, and the order of
    # axes in which the model gives it.
    outputs: str
    mutated: list[int]  # The arguments that the model's last outputs are copied to.
    # For each result of the graph: its source ("argument", "output" or "constant"), an index or a
    # value, and for a view its sizes, strides and offset.
    results: str

    def to_record(self) -> dict[str, Any]:
        return asdict(self) | {"model": base64.b64encode(self.model).decode()}

    @staticmethod
    def from_record(record: dict[str, Any]) -> "Plan":
        return Plan(**record | {"model": base64.b64decode(record["model"])})

    def holds_for(self, numbers: Sequence[int]) -> bool:
        return bool(_evaluate(self.conditions, numbers))


def _evaluate(expression: str, numbers: Sequence[int]) -> Any:
    variables = {f"t{index}": number for index, number in enumerate(numbers)}
    return eval(expression, {**SYMPY_INTERP, "L": variables})


class Call:
    """A plan for one set of sizes and strides."""

    def __init__(self, key: str, plan: Plan, numbers: Sequence[int]) -> None:
        self.key = key
        self.plan = plan
        self._results = _evaluate(plan.results, numbers)
        self._outputs = [
            (output_name(index), getattr(torch, dtype), sizes, strides, order)
            for index, (dtype, sizes, strides, order) in enumerate(_evaluate(plan.outputs, numbers))
        ]

    def mutates_shared_memory(self, args: Sequence[Any]) -> bool:
        """The export assumed that a change to one argument is not seen through another."""
        spans = {k: _span(x) for k, x in enumerate(args) if isinstance(x, torch.Tensor)}
        return any(
            position != other and spans[position][0] < end and start < spans[position][1]
            for position in self.plan.mutated
            for other, (start, end) in spans.items()
        )

    def run(self, session: Session, fed: Sequence[tuple[str, int]], args: Sequence[Any]) -> Any:
        """`fed` has the names and positions of the arguments that the bundle takes."""
        feed = {name: _input(args[position]) for name, position in fed}
        outputs, arrays, scattered = [], {}, []
        for name, dtype, sizes, strides, order in self._outputs:
            output = torch.empty_strided(sizes, strides, dtype=dtype, device="cpu")
            outputs.append(output)
            target = output if order is None else output.permute(order)
            if not target.is_contiguous():
                scattered.append((target, target.new_empty(target.shape)))
                target = scattered[-1][1]
            arrays[name] = array_of(target)
        session.run(None, feed, out=arrays)
        for target, dense in scattered:
            target.copy_(dense)
        if mutated := self.plan.mutated:
            with torch.no_grad():
                for position, value in zip(mutated, outputs[-len(mutated) :], strict=True):
                    args[position].copy_(value)
        sources = {"argument": args, "output": outputs}
        return tuple(
            item if source == "constant" else _view(sources[source][item], layout)
            for source, item, layout in self._results
        )


def _input(value: Any) -> Any:
    if isinstance(value, torch.Tensor):
        return array_of(value)
    return np.array(value) if isinstance(value, float) else np.array(abs(value), np.int64)


def _view(base: torch.Tensor, layout: Any) -> torch.Tensor:
    if layout is None:
        return base
    sizes, strides, offset = layout
    return base.detach().as_strided(sizes, strides, base.storage_offset() + offset)


def _span(tensor: torch.Tensor) -> tuple[int, int]:
    steps = zip(tensor.shape, tensor.stride(), strict=True)
    elements = tensor.numel() and 1 + sum((size - 1) * stride for size, stride in steps)
    return tensor.const_data_ptr(), tensor.const_data_ptr() + elements * tensor.itemsize
