"""Compiles ONNX models into bundles of machine code and weights, and runs them."""

from .compiler import Bundle, compile
from .runtime import (
    Adapter,
    GpuTensor,
    KilnError,
    ModelMetadata,
    Pool,
    Port,
    RunOptions,
    Session,
    State,
    load,
)

__all__ = [
    "Adapter",
    "Bundle",
    "GpuTensor",
    "KilnError",
    "ModelMetadata",
    "Pool",
    "Port",
    "RunOptions",
    "Session",
    "State",
    "compile",
    "load",
]
