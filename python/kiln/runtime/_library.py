"""Bindings to kiln_runtime.h through ctypes, which releases the GIL during each call."""

import ctypes
import os
import weakref
from collections.abc import Callable
from ctypes import POINTER, c_char_p, c_int, c_size_t, c_uint32, c_void_p
from pathlib import Path
from typing import Any

INPUTS_ON_GPU, OUTPUTS_ON_GPU, WAIT_FOR_GPU = 1, 2, 4
SKIP_WEIGHT_CHECK = 1


class KilnError(Exception):
    """Raised for a model, bundle, input or farm that Kiln cannot use. The message says why."""


class Tensor(ctypes.Structure):
    _fields_ = (
        ("name", c_char_p),
        ("type", ctypes.c_int32),
        ("rank", c_size_t),
        ("shape", POINTER(ctypes.c_int64)),
        ("data", c_void_p),
    )


Tensors = POINTER(Tensor)
_Result = POINTER(c_void_p)
_library = ctypes.CDLL(
    os.environ.get("KILN_RUNTIME_LIBRARY") or str(Path(__file__).with_name("libkiln_runtime.so"))
)


def _function(name: str, result: Any, *arguments: Any) -> Any:
    function = getattr(_library, "kiln_" + name)
    function.restype, function.argtypes = result, arguments
    return function


_last_error = _function("last_error", c_char_p)


def _check(status: int) -> None:
    if status != 0:
        raise KilnError(_last_error().decode(errors="replace"))


bundle_open = _function("bundle_open", _check, c_char_p, c_uint32, _Result)
bundle_open_signed = _function("bundle_open_signed", _check, c_char_p, c_char_p, _Result)
bundle_close = _function("bundle_close", None, c_void_p)
bundle_inputs = _function("bundle_inputs", Tensors, c_void_p, POINTER(c_size_t))
bundle_outputs = _function("bundle_outputs", Tensors, c_void_p, POINTER(c_size_t))
bundle_dimension = _function("bundle_dimension", c_char_p, c_void_p, Tensors, c_size_t)
bundle_target = _function("bundle_target", c_char_p, c_void_p)
session_create = _function("session_create", _check, c_void_p, c_int, _Result)
session_create_on_gpu = _function("session_create_on_gpu", _check, c_void_p, c_int, _Result)
session_destroy = _function("session_destroy", None, c_void_p)
session_run = _function("session_run", _check, c_void_p, Tensors, c_size_t, POINTER(Tensors))
session_run_on_stream = _function(
    "session_run_on_stream",
    _check,
    *(c_void_p, Tensors, c_size_t, c_uint32, c_void_p, POINTER(Tensors)),
)
session_keep_outputs = _function("session_keep_outputs", _check, c_void_p, _Result)
outputs_free = _function("outputs_free", None, c_void_p)


def _release_here(release: Callable[[c_void_p], None], pointer: c_void_p, maker: int) -> None:
    # After a fork, destroying a session would wait forever for threads that the child lacks.
    if release is not session_destroy or os.getpid() == maker:
        release(pointer)


class Handle:
    """Owns what a function of the C API gives back through its last argument."""

    def __init__(self, make: Any, release: Callable[[c_void_p], None], *arguments: Any) -> None:
        self._as_parameter_ = c_void_p()
        make(*arguments, self._as_parameter_)
        finalizer = weakref.finalize(self, _release_here, release, self._as_parameter_, os.getpid())
        # At exit a daemon thread may still be in a run.
        finalizer.atexit = False  # type: ignore[misc, unused-ignore]
