"""The field fleet: models as their makers and the usual tools ship them, with open dimensions.

The fleet is made once, in a cache. Each model is NAME.onnx, and has a file NAME.CASE.npz for each
set of inputs. field_recipes.py makes them, in an environment of its own.
"""

import argparse
import fnmatch
import os
import subprocess
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import onnxruntime

from kiln_python import relative_error

HERE = Path(__file__).resolve().parent
DEFAULT_FOLDER = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")) / "kiln-field"
ROUNDING = 3e-4  # What float32 outputs may differ by, as a share of their largest magnitude.

Array: TypeAlias = np.ndarray[Any, Any]
# Returns how far outputs are from the expected ones, as a share of what is allowed.
Judge = Callable[[Sequence[Array], Sequence[Array]], float]


def to_rounding(expected: Sequence[Array], actual: Sequence[Array]) -> float:
    pairs = zip(expected, actual, strict=True)
    return float(max(relative_error(*pair) for pair in pairs) / ROUNDING)


def as_detections(expected: Sequence[Array], actual: Sequence[Array]) -> float:
    """For boxes with labels and scores, where two whose scores nearly tie may change places."""

    def rows_of(outputs: Sequence[Array]) -> Array:
        pairs = zip(outputs, expected, strict=True)
        return np.column_stack([x / np.abs(scale).max() for x, scale in pairs])

    (scores,) = (i for i, x in enumerate(expected) if x.ndim == 1 and x.dtype.kind == "f")
    gaps = np.abs(rows_of(expected)[:, None] - rows_of(actual)).max(2)
    unmatched = max(gaps.min(0).max(), gaps.min(1).max())
    return max(float(unmatched / ROUNDING), to_rounding([expected[scores]], [actual[scores]]))


def angle_between(first: Array, second: Array) -> float:
    """One minus the cosine."""
    a, b = (x.astype(np.float64).ravel() for x in (first, second))
    return float(1 - a @ b / np.linalg.norm(a) / np.linalg.norm(b))


def by_direction(expected: Sequence[Array], actual: Sequence[Array]) -> float:
    """For narrow types, where a value that rounds the other way moves all that follows it."""
    return angle_between(expected[0], actual[0]) / 2e-2


def by_spectrum(expected: Sequence[Array], actual: Sequence[Array]) -> float:
    """For quantised speech, in which a value that rounds the other way changes a sound's length."""

    def spectrum(audio: Array) -> Array:
        frames = audio.ravel()[: audio.size // 512 * 512].reshape(-1, 512)
        return np.asarray(np.abs(np.fft.rfft(frames * np.hanning(512))).mean(0))

    stretch = abs(actual[0].size / expected[0].size - 1)
    return max(stretch / 0.06, angle_between(spectrum(expected[0]), spectrum(actual[0])) / 2e-2)


def by_moments(expected: Sequence[Array], actual: Sequence[Array]) -> float:
    """For a model that draws random numbers, which differ between runtimes."""
    wanted, got = expected[0], actual[0]
    gap = max(abs(got.mean() - wanted.mean()), abs(got.std() - wanted.std()))
    return float(gap / wanted.std() / 0.1)


@dataclass(frozen=True)
class Member:
    recipe: str  # The function of field_recipes.py that makes it.
    judge: Judge = to_rounding


def members(recipe: str, names: str, judge: Judge = to_rounding) -> dict[str, Member]:
    return dict.fromkeys(names.split(), Member(recipe, judge))


FLEET = {
    **members("embedders", "minilm minilm_q4 minilm_bnb4 minilm_fused"),
    **members("embedders", "minilm_fp16 minilm_q4f16", by_direction),
    **members("embedders", "minilm_quantized minilm_int8 minilm_uint8", by_direction),
    **members("voices", "piper"),
    **members("voices", "kokoro", by_direction),
    **members("voices", "kokoro_quantized", by_spectrum),
    **members("packaged", "silero_vad silero_opset15 silero_sequence faster_whisper_vad magika"),
    **members("tabular", "logistic_regression random_forest perceptron lightgbm xgboost"),
    **members("with_optimum", "whisper_encoder whisper_decoder wav2vec2 dinov2"),
    **members("vision", "lraspp deeplabv3"),
    **members("vision", "ssdlite faster_rcnn", as_detections),
    **members("diffusion", "unet vae_decoder"),
    **members("diffusion", "vae_encoder", by_moments),
    **members("classifiers", "resnet18 mobilenet_v2"),
    **members("classifiers", "resnet18_qdq resnet18_qoperator", by_direction),
    **members("classifiers", "mobilenet_v2_qdq mobilenet_v2_qoperator", by_direction),
    **members("dynamo", "lraspp_dynamo dinov2_dynamo reranker_dynamo"),
}


def model_path(name: str, folder: Path = DEFAULT_FOLDER) -> Path:
    """Returns the model's file, after making it if need be."""
    done = folder / f"{FLEET[name].recipe}.done"
    if not done.exists():
        installer = [str(HERE.parent / "tools/environment"), "exporters"]
        python = Path(subprocess.check_output(installer, text=True).strip()) / "bin/python"
        subprocess.run([python, HERE / "field_recipes.py", folder, done.stem], check=True, stdout=2)
        done.touch()
    return folder / f"{name}.onnx"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("patterns", nargs="*", default=["*"], metavar="PATTERN")
    parser.add_argument("--folder", type=Path, default=DEFAULT_FOLDER)


def chosen_paths(arguments: argparse.Namespace) -> dict[str, Path]:
    """Returns the files of the models that the command line names."""
    return {
        name: model_path(name, arguments.folder)
        for name in FLEET
        if any(fnmatch.fnmatch(name, pattern) for pattern in arguments.patterns)
    }


def judged_path(path: Path) -> Path:
    """Returns the model to check: `path`, unless the recipe made a steadier copy of it."""
    steady = path.with_suffix(".steady.onnx")
    return steady if steady.exists() else path


def cases_of(path: Path) -> dict[str, dict[str, Array]]:
    files = sorted(path.parent.glob(f"{path.stem}.*.npz"))
    return {file.suffixes[-2][1:]: dict(np.load(file)) for file in files}


def peer_options(threads: int = 1) -> onnxruntime.SessionOptions:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.inter_op_num_threads = threads, 1
    options.log_severity_level = 3
    return options


def peer_session(path: Path, threads: int = 1) -> onnxruntime.InferenceSession:
    return onnxruntime.InferenceSession(path, peer_options(threads))


def as_arrays(outputs: Sequence[Any]) -> list[Array]:
    """Turns the dictionaries of a final ZipMap into the matrix that Kiln gives."""
    return [
        np.array([list(row.values()) for row in x], np.float32) if isinstance(x, list) else x
        for x in outputs
    ]
