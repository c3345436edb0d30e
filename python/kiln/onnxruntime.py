"""Adds Kiln to ONNX Runtime as an execution provider. It needs the extra `onnxruntime`."""

from .runtime.onnxruntime import PROVIDER, InferenceSession, add_provider, library_path, register

__all__ = ["PROVIDER", "InferenceSession", "add_provider", "library_path", "register"]
