"""The tables of --winograd and --strassen: their speed beside the peers, and their error."""

import os
import statistics
import subprocess
import sys
from functools import partial
from pathlib import Path

import ncnn
import numpy as np
import onnx
import torch

import spread
from graph_builder import GraphBuilder
from kiln_python import Session, compile_model, relative_error
from run_times import load_runtimes
from subjects import Subject
from tables import figure, header, row
from timing import Action, interleaved

FLAGS = [["--winograd"], ["--winograd", "--strassen"]]
WITH_NCNN = ["resnet18", "resnet50"]


def ncnn_calls(subject: Subject, folder: Path) -> list[Action]:
    """With its own choice of Winograd's tiles, and without each of the two larger ones."""
    folder.mkdir()
    onnx.save(onnx.load(subject.path), folder / "model.onnx")
    (image,) = subject.inputs.values()
    converter = Path(sys.executable).with_name("pnnx")
    shape = ",".join(map(str, image.shape))
    subprocess.run(
        [converter, "model.onnx", f"inputshape=[{shape}]", "fp16=0"],
        cwd=folder,
        capture_output=True,
        check=True,
    )
    switches = [None, "use_winograd43_convolution", "use_winograd63_convolution"]
    return [ncnn_call(subject, folder, turned_off) for turned_off in switches]


def ncnn_call(subject: Subject, folder: Path, turned_off: str | None) -> Action:
    """In float32 on one thread."""
    (image,) = subject.inputs.values()
    net = ncnn.Net()
    if turned_off:
        setattr(net.opt, turned_off, False)
    net.opt.num_threads = 1
    net.opt.use_fp16_packed = net.opt.use_fp16_storage = net.opt.use_fp16_arithmetic = False
    net.opt.use_bf16_storage = net.opt.use_vulkan_compute = False
    net.load_param(os.fspath(folder / "model.ncnn.param"))
    net.load_model(os.fspath(folder / "model.ncnn.bin"))

    def run() -> np.ndarray:
        with net.create_extractor() as extractor:
            extractor.input("in0", ncnn.Mat(image[0]))
            return np.array(extractor.extract("out0")[1])[None]

    subject.check("ncnn", run())
    return run


def compare_flags(subjects: list[Subject], rounds: int, scratch: Path) -> None:
    names = [" ".join(flags) for flags in FLAGS]
    header(
        "one thread",
        "faster peer, ms",
        "speed-up by default",
        *(f"with {name}" for name in names),
        "error with both",
        "size with both / by default",
        "speed-up of --winograd over ncnn",
    )
    table = []
    for subject in subjects:
        default, *peers = load_runtimes(subject, 1).values()
        calls = [*peers, default]
        for number, flags in enumerate(FLAGS):
            bundle = scratch / f"arithmetic{number}.kiln"
            compile_model(subject.path, bundle, "--store", scratch / "store", *flags)
            run = partial(Session(bundle).run, subject.inputs)
            error = subject.check(names[number], run()[0])
            calls.append(run)
        if subject.name in WITH_NCNN:
            calls += ncnn_calls(subject, subject.folder / "ncnn")
        times = interleaved(calls, rounds)
        peer = spread.fastest(*times[:2])
        table.append([spread.ratios(peer, own) for own in times[2:5]])
        growth = bundle.stat().st_size / subject.bundle.stat().st_size
        over_ncnn = times[5:] and spread.median(spread.ratios(spread.fastest(*times[5:]), times[3]))
        row(
            subject.name,
            figure(statistics.median(peer)),
            *map(spread.median, table[-1]),
            f"{error:.0e}",
            figure(growth),
            over_ncnn or "",
        )
    row("geometric mean", "", *map(spread.geometric_mean, zip(*table, strict=True)), "", "", "")


def measure_errors(scratch: Path) -> None:
    """Of one layer on normal random data, against PyTorch in float64."""
    header("layer", "flag", "error without it", "error with it")
    layers = [((1, c, side, side), (c, c, 3, 3)) for c, side in [(64, 56), (256, 14), (512, 7)]]
    for shape, weight_shape in [*layers, ((128, 768), (768, 3072)), ((128, 3072), (3072, 768))]:
        g = GraphBuilder(np.random.default_rng(0))
        x, weight = g.normal(*shape), g.normal(*weight_shape)
        wide = [torch.from_numpy(each).double() for each in (x, weight)]
        if x.ndim == 4:
            flag, exact = "--winograd", torch.conv2d(wide[0], wide[1], padding=1)
            case = g.case(g("Conv", g.input(x), weight, pads=[1] * 4))
        else:
            flag, exact = "--strassen", wide[0] @ wide[1]
            case = g.case(g("MatMul", g.input(x), weight))
        onnx.save(case.fixed, scratch / "layer.onnx")
        errors = []
        for flags in [[], [flag]]:
            compile_model(
                scratch / "layer.onnx", scratch / "layer.kiln", "--store", scratch / "store", *flags
            )
            result = Session(scratch / "layer.kiln").run(case.inputs)[0]
            errors.append(f"{relative_error(exact.numpy(), result.astype(np.float64)):.1e}")
        row(" by ".join("x".join(map(str, each)) for each in (shape, weight_shape)), flag, *errors)
