"""ONNX's own node tests, from the installed onnx package.

Only the cases with standard operators and plain numeric tensors count. A case may be refused by
name if expected_failures.txt lists it; it may never give a wrong answer. The answers of two kinds
of case are not those in ONNX's files, as docs/models.md explains.
"""

import json
import os
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest

from kiln_python import KilnError, Session, compile_models, emulated_session

DATA = Path(onnx.__file__).parent / "backend/test/data/node"
PLAIN_TYPES = {1, 2, 3, 4, 5, 6, 7, 9, 10, 11, 12, 13, 16}
LEAST_SHARE = 0.97
# Here ONNX Runtime and PyTorch agree against ONNX's reference, and Kiln follows them.
FOLLOW_ONNX_RUNTIME = (
    "test_resize_downsample_scales_cubic_align_corners",
    "test_resize_downsample_scales_linear_align_corners",
)


@dataclass
class Case:
    model: onnx.ModelProto
    inputs: dict
    outputs: list


def nodes_of(graph):
    for node in graph.node:
        yield node
        for attribute in node.attribute:
            yield from nodes_of(attribute.g)


def read_arrays(folder, prefix, count):
    tensors = (onnx.load_tensor(str(folder / f"{prefix}_{i}.pb")) for i in range(count))
    return [onnx.numpy_helper.to_array(tensor) for tensor in tensors]


def saturated_product(inputs):
    """The data of four int8 QLinearMatMul cases wraps around, where the specification saturates."""
    a, a_scale, a_zero, b, b_scale, b_zero, scale, zero = (x.astype(float) for x in inputs)
    exact = (a - a_zero) @ (b - b_zero) * a_scale * b_scale / scale
    return [np.clip(np.rint(exact) + zero, -128, 127).astype(np.int8)]


@pytest.fixture(scope="module")
def cases():
    found = {}
    for folder in sorted(DATA.iterdir()):
        model = onnx.load(folder / "model.onnx")
        graph = model.graph
        types = {port.type.tensor_type.elem_type for port in [*graph.input, *graph.output]}
        if types <= PLAIN_TYPES and not any(node.domain for node in nodes_of(graph)):
            data = folder / "test_data_set_0"
            arrays = read_arrays(data, "input", len(graph.input))
            inputs = dict(zip((port.name for port in graph.input), arrays, strict=True))
            found[folder.name] = Case(model, inputs, read_arrays(data, "output", len(graph.output)))
        if folder.name.startswith("test_qlinearmatmul") and "_int8_" in folder.name:
            found[folder.name].outputs = saturated_product(arrays)
        if folder.name in FOLLOW_ONNX_RUNTIME:
            peer = onnxruntime.InferenceSession(model.SerializeToString())
            found[folder.name].outputs = peer.run(None, inputs)
    return found


def changed(case, change):
    model = onnx.ModelProto()
    model.CopyFrom(case.model)
    inputs = dict(case.inputs)
    change(model.graph, inputs)
    return Case(model, inputs, case.outputs)


def fix_parameters(graph, inputs):
    """Turns the inputs that may be axes, steps or scales into constants."""
    for name, array in list(inputs.items()):
        first = name == graph.input[0].name and len(graph.input) > 1
        if array.ndim <= 1 and array.size <= 16 and not first:
            graph.initializer.append(onnx.numpy_helper.from_array(inputs.pop(name), name))


def open_dimensions(graph, _inputs):
    """Leaves every dimension of the tensors open, each with a symbol of its own."""
    for port in graph.input:
        dimensions = port.type.tensor_type.shape.dim
        for dimension in dimensions if len(dimensions) > 1 else ():
            dimension.Clear()


def draws_numbers(name):
    """The files hold NumPy's own draws. graph_forms_test.py checks the distributions."""
    return name.startswith(("test_bernoulli", "test_training_dropout")) and "zero_ratio" not in name


def check(expected, actual, is_drawn):
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    if is_drawn:
        return
    if expected.dtype.kind in "iub":
        np.testing.assert_array_equal(actual, expected)
        return
    # ONNX's own tolerance, but with room for two roundings of the 16-bit types, and for a sum that
    # cancels in another order.
    rtol = {"float16": 2e-3, "bfloat16": 2e-2}.get(expected.dtype.name, 1e-3)
    wanted = expected.astype(np.float64)
    scale = np.abs(wanted[np.isfinite(wanted)]).max(initial=0)
    np.testing.assert_allclose(actual.astype(np.float64), wanted, rtol, 1e-7 + 1e-6 * scale)


def run_all(cases, folder, on_gpu=False):
    """Returns the messages of the refusals, and of the wrong answers."""
    (folder / "models").mkdir(parents=True)
    for name, case in cases.items():
        onnx.save(case.model, folder / "models" / f"{name}.onnx")
    flags = ["--target=cuda-sm_80", "--dump", folder / "dump"] if on_gpu else []
    report = compile_models(
        folder / "models", "-o", folder, "--store", folder.parent / "store", *flags
    )
    refused, wrong = {}, {}
    for result in report["models"]:
        name = result["name"]
        try:
            if result["error"]:
                raise KilnError(result["error"].split(".onnx: ", 1)[1])
            bundle = result["bundle"]
            session = (
                emulated_session(bundle, folder / "dump" / name) if on_gpu else Session(bundle)
            )
            outputs = session.run(cases[name].inputs)
            for expected, actual in zip(cases[name].outputs, outputs, strict=True):
                check(expected, actual, draws_numbers(name))
        except KilnError as error:
            by_name = str(error).startswith(("node ", "unsupported operator"))
            (refused if by_name and "internal error" not in str(error) else wrong)[name] = str(
                error
            )
        except AssertionError as error:
            wrong[name] = str(error)[:400]
    return refused, wrong


def test_node_tests(cases, tmp_path):
    refused, wrong = run_all(cases, tmp_path / "as-given")
    retried = {name: changed(cases[name], fix_parameters) for name in refused}
    still_refused, wrong_when_fixed = run_all(retried, tmp_path / "fixed")
    wrong |= wrong_when_fixed
    print(
        f"\n{len(cases)} cases: {len(cases) - len(refused.keys() | wrong.keys())} pass as given,",
        f"{len(refused) - len(still_refused) - len(wrong_when_fixed)} with their parameters fixed,",
        f"{len(still_refused)} are refused, {len(wrong)} are wrong",
    )
    assert not wrong, json.dumps(wrong, indent=1)
    lines = Path(__file__).with_name("expected_failures.txt").read_text().splitlines()
    expected = {line for line in lines if line and not line.startswith("#")}
    assert still_refused.keys() == expected, json.dumps(still_refused, indent=1)
    assert len(still_refused) <= (1 - LEAST_SHARE) * len(cases)


def test_open_dimensions_are_right_or_refused(cases, tmp_path):
    # The expanded cases repeat the others in many more kernels.
    opened = {
        name: changed(changed(case, fix_parameters), open_dimensions)
        for name, case in cases.items()
        if "_expanded" not in name
    }
    refused, wrong = run_all(opened, tmp_path / "open")
    print(f"\nwith open dimensions: {len(opened)} cases, {len(refused)} are refused")
    assert not wrong, json.dumps(wrong, indent=1)
    assert len(refused) < len(opened) / 8, json.dumps(refused, indent=1)


@pytest.mark.parametrize("form", ["as given", "fixed", "open"])
def test_an_emulated_gpu_does_what_the_cpu_does(cases, form, tmp_path):
    """On one case in so many. KILN_GPU_SAMPLE=1 takes them all."""
    stride = int(os.environ.get("KILN_GPU_SAMPLE", 16))
    sample = dict(list(cases.items())[len(form) % stride :: stride])
    if form != "as given":
        sample = {name: changed(case, fix_parameters) for name, case in sample.items()}
    if form == "open":
        sample = {name: changed(case, open_dimensions) for name, case in sample.items()}
    refused, wrong = run_all(sample, tmp_path / "gpu", on_gpu=True)
    print(f"\non an emulated GPU, {form}: {len(sample)} cases, {len(refused)} are refused")
    assert not wrong, json.dumps(wrong, indent=1)
    if refused:
        assert run_all({name: sample[name] for name in refused}, tmp_path / "cpu")[0] == refused
