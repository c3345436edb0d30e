"""A loaded bundle, with the methods of ONNX Runtime's InferenceSession."""

import ctypes
import os
import weakref
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from . import _library as c
from ._library import Handle, KilnError
from ._tensors import DTYPES, NUMBERS, ONNX_NAMES, Array, GpuTensor, array_at, dense

StrPath = str | os.PathLike[str]


@dataclass(frozen=True)
class Port:
    """An input or an output of a model. A size that is not fixed is text, such as "batch"."""

    name: str
    type: str  # As in "tensor(float)".
    shape: list[int | str]
    dtype: Any


def _open(path: StrPath, trust: Sequence[StrPath] | None, check_weights: bool) -> Handle:
    file = os.fsencode(path)
    if b"\0" in file:
        raise ValueError("embedded null byte")
    if trust is None:
        return Handle(
            c.bundle_open, c.bundle_close, file, 0 if check_weights else c.SKIP_WEIGHT_CHECK
        )
    keys = b"\n".join(Path(each).read_bytes() for each in trust)
    return Handle(c.bundle_open_signed, c.bundle_close, file, keys)


def _ports(bundle: Handle, listing: Any) -> list[Port]:
    count = ctypes.c_size_t()
    tensors = listing(bundle, count)
    ports = []
    for index in range(count.value):
        port = tensors[index]
        shape = [
            size if size >= 0 else c.bundle_dimension(bundle, port, axis).decode(errors="replace")
            for axis, size in enumerate(port.shape[: port.rank])
        ]
        name = port.name.decode(errors="surrogateescape")
        ports.append(Port(name, f"tensor({ONNX_NAMES[port.type]})", shape, DTYPES[port.type]))
    return ports


def _described(inputs: Mapping[str, Array]) -> Any:
    tensors = (c.Tensor * len(inputs))()
    for tensor, (name, array) in zip(tensors, inputs.items(), strict=True):
        tensor.name = name.encode(errors="surrogateescape")
        tensor.type = NUMBERS[array.dtype]
        tensor.rank = array.ndim
        tensor.shape = (ctypes.c_int64 * array.ndim)(*array.shape)
        tensor.data = array.ctypes.data
    return tensors


def _arrays(outputs: Any, chosen: Sequence[int], owner: object) -> list[Array]:
    tensors = (outputs[index] for index in chosen)
    return [array_at(x.data, x.shape[: x.rank], DTYPES[x.type], owner) for x in tensors]


class _Lease:
    """Keeps a session out of the idle list for as long as its memory holds GPU outputs."""


class Session:
    """A loaded bundle, as `load` returns it.

    Any number of threads may run it at once. Each concurrent run has memory and threads of its own,
    which later runs reuse.
    """

    def __init__(self, bundle: Handle, threads: int, gpu: int) -> None:
        self._bundle = bundle
        self._inputs = _ports(bundle, c.bundle_inputs)
        self._outputs = _ports(bundle, c.bundle_outputs)
        self._dtypes = {port.name: port.dtype for port in self._inputs}
        self._positions = {port.name: index for index, port in enumerate(self._outputs)}
        self.target: str = c.bundle_target(bundle).decode()
        self._gpu = gpu if self.target.startswith("cuda") else None
        self._threads = threads
        # The idle sessions are kept by process id, because their threads do not survive a fork.
        self._idle = {os.getpid(): [self._new_session()]}

    def get_inputs(self) -> list[Port]:
        return list(self._inputs)

    def get_outputs(self) -> list[Port]:
        return list(self._outputs)

    def run(self, output_names: Sequence[str] | None, input_feed: Mapping[str, Any]) -> list[Array]:
        """Runs the model and returns the named outputs, or all of them if `output_names` is None.

        An input is a NumPy array, anything with `__dlpack__`, or a list. One that is dense and
        row-major is not copied, and neither are the outputs. The caller owns the returned arrays.
        """
        chosen = self._chosen(output_names)
        idle, session = self._take_session()
        try:
            outputs = self._run(session, input_feed, 0)
            return _arrays(outputs, chosen, Handle(c.session_keep_outputs, c.outputs_free, session))
        finally:
            idle.append(session)

    def run_on_gpu(
        self, output_names: Sequence[str] | None, input_feed: Mapping[str, Any]
    ) -> list[GpuTensor]:
        """Like `run`, but leaves the outputs on the GPU.

        The run's memory is not reused until all of its outputs have been released.
        """
        if self._gpu is None:
            raise KilnError(f"the bundle is for {self.target}, and not for a GPU")
        chosen = self._chosen(output_names)
        idle, session = self._take_session()
        lease = _Lease()
        weakref.finalize(lease, idle.append, session)
        outputs = self._run(session, input_feed, c.OUTPUTS_ON_GPU | c.WAIT_FOR_GPU)
        return [GpuTensor(layout, self._gpu) for layout in _arrays(outputs, chosen, lease)]

    def _new_session(self) -> Handle:
        if self._gpu is None:
            return Handle(c.session_create, c.session_destroy, self._bundle, self._threads)
        return Handle(c.session_create_on_gpu, c.session_destroy, self._bundle, self._gpu)

    def _take_session(self) -> tuple[list[Handle], Handle]:
        idle = self._idle.setdefault(os.getpid(), [])
        try:
            return idle, idle.pop()
        except IndexError:
            pass
        return idle, self._new_session()

    def _chosen(self, names: Sequence[str] | None) -> Sequence[int]:
        if isinstance(names, str | Mapping):
            raise TypeError("the first argument is a list of output names, or None for all")
        for name in names or ():
            if name not in self._positions:
                known = ", ".join(self._positions)
                raise KilnError(f"there is no output '{name}'; the outputs are {known}")
        return [self._positions[name] for name in names] if names else range(len(self._outputs))

    def _run(self, session: Handle, feed: Mapping[str, Any], flags: int) -> Any:
        inputs, places = {}, set()
        for name, value in feed.items():
            inputs[name], gpu = dense(name, value, self._dtypes.get(name))
            if gpu not in (None, self._gpu):
                here = "a CPU" if self._gpu is None else f"GPU {self._gpu}"
                raise KilnError(f"input '{name}' is on GPU {gpu}, and the bundle runs on {here}")
            places.add(gpu)
        if len(places) > 1:
            raise KilnError("the inputs must all be on the GPU, or all be in the host's memory")
        flags |= c.INPUTS_ON_GPU if places - {None} else 0
        outputs = c.Tensors()
        if flags:
            c.session_run_on_stream(session, _described(inputs), len(inputs), flags, None, outputs)
        else:
            c.session_run(session, _described(inputs), len(inputs), outputs)
        return outputs


def load(
    path: StrPath,
    *,
    threads: int = 0,
    gpu: int = 0,
    trust: StrPath | Sequence[StrPath] | None = None,
    check_weights: bool = True,
) -> Session:
    """Opens a bundle, which is machine code: load only those that you trust.

    Args:
        threads: The number of threads for each run. 0 means one for each usable CPU.
        gpu: Which GPU to use, as the driver numbers them, if the bundle is for a GPU.
        trust: Files of public keys. If given, one of those keys must have signed the bundle.
        check_weights: If False, loading does not read the weights, so damage goes unnoticed.
    """
    keys = [trust] if isinstance(trust, str | os.PathLike) else trust
    return Session(_open(path, keys, check_weights), threads, gpu)
