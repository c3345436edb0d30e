"""Converts between arrays and the tensors of the Open Inference Protocol, as MLServer holds them.

MLServer's own codec for NumPy does not suit. It truncates fractions that are given for integers,
adds an axis to vectors, and turns NaN into None, which its gRPC server then cannot send.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from mlserver.types import Datatype, MetadataTensor, RequestInput, ResponseOutput

from ._library import KilnError
from ._tensors import Array
from .session import Port

# What a request may hold for each kind of NumPy type. JSON has no NaN, so null stands for it.
_FLOATS = {float, int, type(None)}
_ELEMENTS: dict[str, set[type]] = {"b": {bool}, "i": {int}, "u": {int}, "f": _FLOATS}


def _sent_as(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """MLServer has no bfloat16, so that travels as float32."""
    return np.dtype(np.float32) if dtype.name == "bfloat16" else dtype


def _datatype(dtype: np.dtype[Any]) -> str:
    return _sent_as(dtype).name.upper().replace("FLOAT", "FP")


def metadata_of(ports: Sequence[Port]) -> list[MetadataTensor]:
    return [
        MetadataTensor(
            name=port.name,
            datatype=_datatype(port.dtype),
            shape=[size if isinstance(size, int) else -1 for size in port.shape],
        )
        for port in ports
    ]


def _elements(tensor: RequestInput) -> list[Any]:
    """Returns the elements in row-major order. The protocol lets them be flat or nested."""
    data = tensor.data.root if isinstance(tensor.data.root, list) else [tensor.data.root]
    if data and isinstance(data[0], list):
        nested = np.array(data, dtype=object)
        if list(nested.shape) != tensor.shape:
            raise ValueError(f"its nested lists do not have its shape {tensor.shape}")
        return list(nested.flat)
    if min(tensor.shape, default=0) < 0 or len(data) != math.prod(tensor.shape):
        raise ValueError(f"it has the shape {tensor.shape} and {len(data)} elements")
    return data


def _array(tensor: RequestInput, dtype: np.dtype[Any]) -> Array:
    sent, datatype = _sent_as(dtype), _datatype(dtype)
    if (given := Datatype(tensor.datatype).value) != datatype:
        raise ValueError(f"it is {given}, and the model takes {datatype}")
    elements = _elements(tensor)
    if strays := set(map(type, elements)) - _ELEMENTS[sent.kind]:
        raise ValueError(f"it is {datatype}, and holds a {min(each.__name__ for each in strays)}")
    if sent.kind in "iu" and elements:
        limits = np.iinfo(sent)
        if min(elements) < limits.min or max(elements) > limits.max:
            raise ValueError(f"its numbers do not fit {datatype}")
    return np.array(elements, sent).astype(dtype, copy=False).reshape(tensor.shape)


def decode_inputs(tensors: Sequence[RequestInput], ports: Sequence[Port]) -> dict[str, Array]:
    """Raises a KilnError that names the input if one is unknown, repeated or malformed."""
    dtypes = {port.name: port.dtype for port in ports}
    feed = {}
    for tensor in tensors:
        if tensor.name not in dtypes:
            known = ", ".join(dtypes)
            raise KilnError(f"there is no input '{tensor.name}'; the inputs are {known}")
        if tensor.name in feed:
            raise KilnError(f"input '{tensor.name}' is given twice")
        try:
            feed[tensor.name] = _array(tensor, dtypes[tensor.name])
        except (ValueError, OverflowError) as error:
            raise KilnError(f"input '{tensor.name}': {error}") from None
    return feed


def encode_output(name: str, array: Array) -> ResponseOutput:
    return ResponseOutput(
        name=name,
        datatype=_datatype(array.dtype),
        shape=list(array.shape),
        data=array.astype(_sent_as(array.dtype), copy=False).ravel().tolist(),
    )
