"""Writes an export's symbolic numbers, and the conditions on them, as Python expressions."""

from collections.abc import Sequence
from typing import Any

import sympy
import torch
from torch.utils._sympy.printers import PythonPrinter

from ._plan import variable_name
from ._reporting import Refusal

_SYMBOLIC = (torch.SymInt, torch.SymFloat, torch.SymBool)


class Printer:
    def __init__(self, numbers: Sequence[int | torch.SymInt]) -> None:
        """`numbers` is what `Arguments.numbers` gave while the graph was traced."""
        self._numbers = numbers
        self._variables = {
            number.node.expr: sympy.Symbol(variable_name(index), integer=True)
            for index, number in enumerate(numbers)
            if isinstance(number, torch.SymInt) and number.node.expr.is_symbol
        }

    def print(self, value: Any) -> str:
        if isinstance(value, tuple | list):
            items = "".join(f"{self.print(item)}," for item in value)
            if isinstance(value, torch.Size):
                return f"torch.Size([{items}])"
            return f"[{items}]" if isinstance(value, list) else f"({items})"
        if isinstance(value, _SYMBOLIC):
            if not value.node.expr.free_symbols <= self._variables.keys():
                raise Refusal("it returns a number that does not follow from its arguments' sizes")
            text = PythonPrinter().doprint(value.node.expr.xreplace(self._variables))
            return f"{value.node.pytype.__name__}({text})"
        if isinstance(value, float):
            return f"float('{value}')"
        if value is None or isinstance(value, int | str | torch.dtype):
            return repr(value)
        raise Refusal(f"it returns a {type(value).__name__}")

    def conditions(self) -> str:
        """Returns all that tracing has assumed of the numbers."""
        terms = [
            f"{variable_name(index)} == {number}"
            for index, number in enumerate(self._numbers)
            if not isinstance(number, torch.SymInt)
        ]
        if symbolic := [number for number in self._numbers if isinstance(number, torch.SymInt)]:
            shapes = symbolic[0].node.shape_env
            terms.append(shapes.produce_guards_expression(self._numbers, ignore_static=False))
        return " and ".join(filter(None, terms)) or "True"
