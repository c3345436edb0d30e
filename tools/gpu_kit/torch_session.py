"""Kiln's C API on PyTorch's tensors, for bundles with one output and inputs named x0, x1..."""

import ctypes
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import torch

TYPES = {torch.float32: 1, torch.int64: 7, torch.float16: 10}
INPUTS_ON_GPU, OUTPUTS_ON_GPU = 1, 2


class CTensor(ctypes.Structure):
    _fields_ = (
        ("name", ctypes.c_char_p),
        ("type", ctypes.c_int32),
        ("rank", ctypes.c_size_t),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("data", ctypes.c_void_p),
    )


class TorchSession:
    def __init__(self, bundle: Path) -> None:
        self.session = ctypes.c_void_p()
        self.library = ctypes.CDLL(str(bundle.with_name("libkiln_runtime.so")))
        self.library.kiln_last_error.restype = ctypes.c_char_p
        opened = ctypes.c_void_p()
        self.check(self.library.kiln_bundle_open(os.fsencode(bundle), 0, ctypes.byref(opened)))
        status = self.library.kiln_session_create_on_gpu(opened, 0, ctypes.byref(self.session))
        self.library.kiln_bundle_close(opened)
        self.check(status)

    def __del__(self) -> None:
        self.library.kiln_session_destroy(self.session)

    def check(self, status: int) -> None:
        if status != 0:
            raise RuntimeError(self.library.kiln_last_error().decode())

    def runner(self, inputs: Sequence[torch.Tensor], flags: int) -> Callable[[], Any]:
        """It runs on the default stream, and gives the C array of outputs. Keep `inputs` alive."""
        tensors = (CTensor * len(inputs))()
        for number, (tensor, x) in enumerate(zip(tensors, inputs, strict=True)):
            tensor.name, tensor.type, tensor.rank = f"x{number}".encode(), TYPES[x.dtype], x.dim()
            tensor.shape, tensor.data = (ctypes.c_int64 * x.dim())(*x.shape), x.data_ptr()
        flags |= INPUTS_ON_GPU if inputs[0].is_cuda else 0
        outputs = ctypes.POINTER(CTensor)()
        arguments = (
            self.session,
            tensors,
            ctypes.c_size_t(len(inputs)),
            flags,
            None,
            ctypes.byref(outputs),
        )

        def run() -> Any:
            self.check(self.library.kiln_session_run_on_stream(*arguments))
            return outputs

        return run

    def result(self, inputs: Sequence[torch.Tensor]) -> torch.Tensor:
        output = self.runner(inputs, 0)()[0]
        dtype = next(dtype for dtype, number in TYPES.items() if number == output.type)
        result = torch.empty(output.shape[: output.rank], dtype=dtype)
        ctypes.memmove(result.data_ptr(), output.data, result.nbytes)
        return result
