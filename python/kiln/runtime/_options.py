"""What a caller may ask of a run beyond its inputs: to stop early, or to fill given arrays."""

import ctypes
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from . import _library as c
from ._library import KilnError
from ._tensors import DTYPES, Array


class Terminable(Protocol):
    """A `RunOptions` of Kiln's or of ONNX Runtime's."""

    terminate: bool


@dataclass
class RunOptions:
    """Setting `terminate`, from any thread, makes the runs that were given this raise KilnError."""

    terminate: bool = False


def options_for(run_options: Terminable | None, out: Mapping[int, Array]) -> c.RunOptions:
    """Returns the options of the C API. `out` has arrays by the index of their output."""
    options = c.RunOptions(ctypes.sizeof(c.RunOptions))
    if run_options is not None:
        if not hasattr(run_options, "terminate"):
            raise TypeError(f"run_options is a RunOptions, not a {type(run_options).__name__}")
        options.is_cancelled = c.IsCancelled(lambda _: bool(run_options.terminate))

    def allocate(_: Any, index: int, output: Any) -> int | None:
        return out[index].ctypes.data if index in out and _fits(out[index], output[0]) else None

    if out:
        arrays = list(out.values())
        for i, array in enumerate(arrays):
            if not (isinstance(array, np.ndarray) and array.flags.carray):
                raise TypeError("out holds writable, contiguous NumPy arrays")
            if any(np.may_share_memory(array, other) for other in arrays[:i]):
                raise ValueError("the arrays of out overlap")
        options.allocate = c.Allocate(allocate)
    return options


def require_filled(out: Mapping[int, Array], outputs: Any) -> None:
    """Raises if a finished run has left one of the arrays alone, because it did not fit."""
    for index, array in out.items():
        if not _fits(array, output := outputs[index]):
            raise KilnError(
                f"output '{output.name.decode(errors='replace')}' is {DTYPES[output.type]}"
                f"{output.shape[: output.rank]}, and its array is {array.dtype}{list(array.shape)}"
            )


def _fits(array: Array, output: Any) -> bool:
    return array.dtype == DTYPES[output.type] and list(array.shape) == output.shape[: output.rank]
