"""What may differ between two calls of one graph."""

from collections.abc import Sequence
from typing import Any

import torch
from torch.fx import Graph

from ._reporting import Refusal
from ._rewrite import is_weight
from ._support import value_of

_CONSTANTS = (bool, float, str, type(None), torch.dtype, torch.device)


class Arguments:
    """The roles of a graph's arguments, by their positions.

    Dynamo's guards fix the type of every argument, and the layout of every weight.
    """

    def __init__(self, graph: Graph) -> None:
        inputs = graph.find_nodes(op="placeholder")
        symbols: dict[Any, str] = {}

        def symbol(size: Any) -> str | None:
            if not isinstance(size, torch.SymInt) or size.node.expr.is_number:
                return None
            return symbols.setdefault(size.node.expr, f"n{len(symbols)}")

        self.used = [position for position, node in enumerate(inputs) if node.users]
        self.weights = [position for position in self.used if is_weight(inputs[position])]
        self.tensors: list[int] = []  # Those that are not weights.
        self.integers: list[int] = []
        self._others: list[int] = []
        # This names each open size of a tensor, or an integer. Equal names mean equal values.
        self.symbols: dict[int, list[str | None]] = {}
        for position in sorted(set(self.used) - set(self.weights)):
            value = value_of(inputs[position])
            if isinstance(value, torch.Tensor):
                self.tensors.append(position)
                self.symbols[position] = [symbol(size) for size in value.shape]
            elif isinstance(value, torch.SymInt) or type(value) is int:
                self.integers.append(position)
                self.symbols[position] = [symbol(value)]
            else:
                self._others.append(position)
        self.open_floats: list[int] = []
        self._first_floats: dict[int, str] = {}

    def signature(self, args: Sequence[Any]) -> tuple[Any, ...]:
        """Returns a value that is equal for calls which need the same export and layouts."""
        return (
            *[(args[position].shape, args[position].stride()) for position in self.tensors],
            *[args[position] for position in self.integers],
            *[repr(args[position]) for position in self._others],
        )

    def numbers(self, args: Sequence[Any], traced: Sequence[Any] | None = None) -> list[Any]:
        """Returns the sizes, strides and integers, which a plan's expressions refer to.

        An export takes no negative integer, so each has its sign in `describe` instead. `traced`
        has symbolic stand-ins for `args`, and the numbers are then taken from those.
        """
        given = args if traced is None else traced
        tensors = [given[position] for position in self.tensors]
        layouts = [number for tensor in tensors for number in (*tensor.shape, *tensor.stride())]
        return layouts + [-given[k] if args[k] < 0 else given[k] for k in self.integers]

    def open_changed_floats(self, args: Sequence[Any]) -> bool:
        """A float is a constant until it changes. Returns whether one just has."""
        floats = {each: repr(args[each]) for each in self._others if type(args[each]) is float}
        changed = [k for k, v in floats.items() if self._first_floats.setdefault(k, v) != v]
        self._others = [position for position in self._others if position not in changed]
        self.open_floats = sorted(self.open_floats + changed)
        return bool(changed)

    def describe(self, args: Sequence[Any]) -> list[Any]:
        """Returns all that an export assumes of the arguments, apart from its own conditions."""
        described: list[Any] = [self.symbols, self.open_floats]
        described.append([args[position] < 0 for position in self.integers])
        for position in self.weights:
            weight = args[position]
            described.append((position, weight.dtype, tuple(weight.shape), weight.stride()))
        for position in self.tensors:
            sizes = zip(self.symbols[position], args[position].shape, strict=True)
            described.append((args[position].dtype, [name or size for name, size in sizes]))
        for position in self._others:
            if not isinstance(args[position], _CONSTANTS):
                raise Refusal(f"it is given a {type(args[position]).__name__}")
            described.append((position, args[position]))
        return described
