"""Runs Kiln's bundles. This package is `kiln.runtime`, and alone `kiln_runtime`."""

from ._library import KilnError
from ._tensors import GpuTensor
from .session import Port, Session, load

__all__ = ["GpuTensor", "KilnError", "Port", "Session", "load"]
