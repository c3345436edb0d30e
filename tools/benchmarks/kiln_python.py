"""The `kiln` command and the C API, for tests and benchmarks in Python."""

import ctypes
import json
import os
import subprocess
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import onnx

BUILT = Path(os.environ.get("KILN_BUILT", Path(__file__).resolve().parents[2] / "bazel-bin"))
KILN = BUILT / "tools/kiln"
TOLERANCE = 1e-4


class KilnError(Exception):
    pass


def compile_models(*arguments: str | Path) -> dict[str, Any]:
    """Runs `kiln compile` and returns its report, which also tells of the models that failed."""
    with tempfile.TemporaryDirectory() as folder:
        report = Path(folder) / "report.json"
        command = [KILN, "compile", "--quiet", "--report", report, *arguments]
        done = subprocess.run(command, capture_output=True, errors="replace", check=False)
        if done.returncode not in (0, 1):
            raise KilnError(done.stderr)
        return dict(json.loads(report.read_text()))


def compile_model(model: Path, bundle: Path, *flags: str | Path) -> dict[str, Any]:
    report = compile_models(model, "-o", bundle, *flags)
    if report["models"][0]["status"] != "ok":
        raise KilnError(report["models"][0]["error"])
    return report


def shape_flags(inputs: Mapping[str, np.ndarray]) -> list[str]:
    return [f"--shape={name}={'x'.join(map(str, x.shape))}" for name, x in inputs.items()]


class _Tensor(ctypes.Structure):
    _fields_ = (
        ("name", ctypes.c_char_p),
        ("type", ctypes.c_int32),
        ("rank", ctypes.c_size_t),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("data", ctypes.c_void_p),
    )

    def to_array(self) -> np.ndarray:
        dtype = onnx.helper.tensor_dtype_to_np_dtype(self.type)
        array = np.empty(self.shape[: self.rank], dtype)
        ctypes.memmove(array.ctypes.data, self.data, array.nbytes)
        return array


class Session:
    def __init__(self, bundle: str | Path, threads: int = 1) -> None:
        self._session = ctypes.c_void_p()
        self._library = ctypes.CDLL(str(BUILT / "runtime/libkiln_runtime.so"))
        self._library.kiln_last_error.restype = ctypes.c_char_p
        opened = ctypes.c_void_p()
        self._output_count = ctypes.c_size_t()
        self._check(self._library.kiln_bundle_open(os.fsencode(bundle), 0, ctypes.byref(opened)))
        self._library.kiln_bundle_outputs(opened, ctypes.byref(self._output_count))
        status = self._library.kiln_session_create(opened, threads, ctypes.byref(self._session))
        self._library.kiln_bundle_close(opened)
        self._check(status)

    def __del__(self) -> None:
        self._library.kiln_session_destroy(self._session)

    def _check(self, status: int) -> None:
        if status != 0:
            raise KilnError(self._library.kiln_last_error().decode())

    def run(self, inputs: Mapping[str, np.ndarray]) -> list[np.ndarray]:
        arrays = {name: np.asarray(x, order="C") for name, x in inputs.items()}
        tensors = (_Tensor * len(arrays))()
        for tensor, (name, x) in zip(tensors, arrays.items(), strict=True):
            tensor.name = name.encode()
            tensor.type = onnx.helper.np_dtype_to_tensor_dtype(x.dtype)
            tensor.rank = x.ndim
            tensor.shape = (ctypes.c_int64 * x.ndim)(*x.shape)
            tensor.data = x.ctypes.data
        outputs = ctypes.POINTER(_Tensor)()
        count = ctypes.c_size_t(len(arrays))
        self._check(
            self._library.kiln_session_run(self._session, tensors, count, ctypes.byref(outputs))
        )
        return [outputs[i].to_array() for i in range(self._output_count.value)]


def emulated_session(bundle: str | Path, listings: Path) -> Session:
    """For a GPU's bundle, with the stand-in for the driver. `listings` is its folder of --dump."""
    ctypes.CDLL(str(BUILT / "tests/cuda/libcuda.so.1"))
    os.environ["KILN_EMULATOR_LISTINGS"] = str(listings)
    return Session(bundle)


def relative_error(expected: np.ndarray, actual: np.ndarray) -> float:
    """The largest difference as a share of the largest expected magnitude."""
    if expected.shape != actual.shape or expected.dtype != actual.dtype:
        return float("inf")
    wanted, got = expected.astype(np.float64), actual.astype(np.float64)
    finite = np.isfinite(wanted)
    if not np.array_equal(wanted[~finite], got[~finite], equal_nan=True):
        return float("inf")
    difference = np.abs(wanted[finite] - got[finite]).max(initial=0)
    return float(difference and difference / np.abs(wanted[finite]).max())
