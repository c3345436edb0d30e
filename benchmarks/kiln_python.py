"""The `kiln` command and the Python package as Bazel has built them, for tests and benchmarks."""

import ctypes
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

ROOT = Path(__file__).absolute().parents[1]
BUILT = Path(os.environ.get("KILN_BUILT", ROOT / "bazel-bin"))
KILN = BUILT / "tools/kiln"
TOLERANCE = 1e-4

os.environ["KILN_COMMAND"] = str(KILN)
os.environ["KILN_RUNTIME_LIBRARY"] = str(BUILT / "runtime/libkiln_runtime.so")
os.environ["KILN_ONNXRUNTIME_PLUGIN"] = str(
    BUILT / "integrations/onnxruntime/libkiln_onnxruntime.so"
)
sys.path.append(str(ROOT / "python"))

import kiln  # noqa: E402
from kiln import KilnError  # noqa: E402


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


class Session:
    """On one thread unless told otherwise, and for all the outputs."""

    def __init__(self, bundle: str | Path, threads: int = 1) -> None:
        self.run = partial(kiln.load(bundle, threads=threads).run, None)


def offer_listings(listings: Path) -> None:
    """Loads the emulator as the GPU driver. `listings` is a bundle's folder of --dump."""
    ctypes.CDLL(str(BUILT / "tests/support/cuda/libcuda.so.1"))
    os.environ["KILN_EMULATOR_LISTINGS"] = str(listings)


def emulated_session(bundle: str | Path, listings: Path) -> Session:
    offer_listings(listings)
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
