"""The table of bfloat16 and int8 products, for this machine's best target."""

import statistics
from functools import partial
from pathlib import Path

from onnxruntime.quantization import quantize_dynamic

from kiln_python import Session, compile_model, relative_error
from subjects import Subject, onnxruntime_session
from tables import figure, header, row
from timing import interleaved

# ONNX Runtime's dynamic quantisation is meant for transformers.
QUANTISED = ["bert", "minilm"]


def compare_precisions(subjects: list[Subject], rounds: int, scratch: Path) -> None:
    """Errors are against ONNX Runtime's float32 result."""
    bundle, quantised = scratch / "narrow.kiln", scratch / "int8.onnx"
    store = "--store", scratch / "narrow"

    def measure(name: str, subject: Subject, *peers: Path) -> None:
        runs = [partial(Session(each).run, subject.inputs) for each in (subject.bundle, bundle)]
        runs += [partial(onnxruntime_session(p, 1).run, None, subject.inputs) for p in peers]
        errors = [f"{relative_error(subject.expected, run()[0]):.0e}" for run in runs]
        wide, narrow, *others = map(statistics.median, interleaved(runs, rounds))
        peer = [figure(others[0]), errors[2]] if peers else ["", ""]
        row(f"{subject.name}, {name}", figure(narrow), figure(wide / narrow), errors[1], *peer)

    columns = "Kiln, ms", "speed-up over Kiln's float32", "Kiln's error"
    header("one thread", *columns, "ONNX Runtime, ms", "ONNX Runtime's error")
    for subject in subjects:
        compile_model(subject.path, bundle, "--precision=bf16", *store)
        measure("bf16", subject)
    for subject in subjects:
        if subject.name in QUANTISED:
            quantize_dynamic(subject.path, quantised)
            compile_model(quantised, bundle, *store)
            measure("int8", subject, quantised)
