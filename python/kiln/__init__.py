"""Compiles ONNX models into bundles of machine code and weights, and runs them."""

from .compiler import Bundle, compile
from .runtime import GpuTensor, KilnError, ModelMetadata, Port, Session, State, load

__all__ = [
    "Bundle",
    "GpuTensor",
    "KilnError",
    "ModelMetadata",
    "Port",
    "Session",
    "State",
    "compile",
    "load",
]
