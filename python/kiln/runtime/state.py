"""What the runs of a bundle that was compiled with `state` pass on to one another."""

import ctypes
from collections.abc import Mapping
from typing import Any

from . import _library as c
from ._library import Handle, KilnError
from ._runner import Feed, arrays_of
from ._tensors import Array, dense


class State:
    """The tensors of one sequence of runs, such as a conversation's cache of keys and values.

    `Session.new_state` makes one. It grows as needed, and a run that fails leaves it as it was. One
    thread at a time may use it.
    """

    def __init__(self, handle: Handle, dtypes: Mapping[str, Any]) -> None:
        self.handle = handle
        self._dtypes = dtypes

    @property
    def length(self) -> int:
        """The extent of the tensors that grow, such as the number of tokens in a cache."""
        length = ctypes.c_int64()
        c.state_length(self.handle, length)
        return length.value

    def reset(self) -> None:
        """Makes the state empty again."""
        c.state_reset(self.handle)

    def truncate(self, length: int) -> None:
        """Keeps only the first `length` positions. A recurrent state cannot be truncated."""
        if not -(2**63) <= length < 2**63:
            raise KilnError(f"a state cannot be truncated to {length}")
        c.state_truncate(self.handle, length)

    def copy(self) -> "State":
        """Returns a state with the same contents, which goes on independently."""
        return State(Handle(c.state_copy, c.state_destroy, self.handle), self._dtypes)

    __copy__ = copy

    def __deepcopy__(self, memo: object) -> "State":
        return self.copy()

    def get(self, name: str) -> Array:
        """Returns a copy of the tensor that the next run gets as the input `name`."""
        tensor = c.Tensor()
        c.state_get(self.handle, name.encode(errors="surrogateescape"), tensor)
        return arrays_of([tensor], [0], self)[0].copy()

    def set(self, name: str, value: Any) -> None:
        """Gives the next run a copy of `value` as the input `name`."""
        array, gpu = dense(name, value, self._dtypes.get(name))
        if gpu is not None:
            raise KilnError(f"the state '{name}' must be in the host's memory")
        described = Feed({name: array}, on_host=True)
        c.state_set(self.handle, described.tensors)
