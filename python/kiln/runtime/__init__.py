"""Runs Kiln's bundles. This package is `kiln.runtime`, or `kiln_runtime` if installed alone."""

from ._library import KilnError
from ._options import RunOptions
from ._tensors import GpuTensor
from .session import Adapter, ModelMetadata, Pool, Port, Session, load
from .state import State

__all__ = [
    "Adapter",
    "GpuTensor",
    "KilnError",
    "ModelMetadata",
    "Pool",
    "Port",
    "RunOptions",
    "Session",
    "State",
    "load",
]
