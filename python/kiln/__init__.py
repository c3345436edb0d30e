"""Compiles ONNX models into bundles of machine code and weights, and runs them."""

from .compiler import Bundle, compile
from .runtime import GpuTensor, KilnError, Port, Session, load

__all__ = ["Bundle", "GpuTensor", "KilnError", "Port", "Session", "compile", "load"]
