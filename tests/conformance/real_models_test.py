"""Real models against ONNX Runtime. The exports are kept, because they take minutes."""

import hashlib
import runpy
from pathlib import Path

import huggingface_hub
import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from onnxruntime.quantization import quantize_dynamic
from onnxruntime.transformers.optimizer import optimize_model

import models
import open_models
from kiln_python import Session, compile_model, emulated_session, kiln, relative_error, shape_flags

EXPORTERS = pytest.mark.parametrize("dynamo", [True, False], ids=["dynamo", "script"])


def oracle(path):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level = 3
    return onnxruntime.InferenceSession(path, options)


@pytest.fixture
def compiled(tmp_path):
    def run(path, *flags):
        return compile_model(path, tmp_path / "model.kiln", "--store", tmp_path / "store", *flags)

    yield run
    (tmp_path / "model.kiln").unlink(missing_ok=True)


def assert_matches(path, report, input_sets, tolerance=1e-4):
    session, reference = Session(report["models"][0]["bundle"], 2), oracle(path)
    for inputs in input_sets:
        pairs = zip(reference.run(None, inputs), session.run(inputs), strict=True)
        assert max(relative_error(expected, actual) for expected, actual in pairs) <= tolerance


@EXPORTERS
@pytest.mark.parametrize("name", models.MODULES)
def test_reference_fleet(name, dynamo, compiled):
    path = models.export(name, models.DEFAULT_FOLDER, dynamo=dynamo)
    assert_matches(path, compiled(path), [dict(np.load(path.with_suffix(".npz")))])


@EXPORTERS
@pytest.mark.parametrize("name", open_models.MODELS)
def test_open_dimensions(name, dynamo, compiled):
    path = open_models.export(name, models.DEFAULT_FOLDER, dynamo)
    saved = (torch.load(path.with_suffix(f".{which}.pt")) for which in range(3))
    input_sets = [{key: x.numpy() for key, x in inputs.items()} for inputs in saved]
    # On this noise, ONNX Runtime's own boxes for DETR are 7e-5 from those computed in float64.
    tolerance = 3e-4 if name == "detr" else 1e-4
    assert_matches(path, compiled(path), input_sets, tolerance)
    assert_matches(path, compiled(path, *shape_flags(input_sets[1])), input_sets[1:2])


@pytest.mark.parametrize(
    ("precision", "tolerance"), [("fp32", 1e-4), ("tf32", 1e-2), ("bf16", 5e-2)]
)
@pytest.mark.parametrize("name", models.SMALL_MODULES)
def test_on_an_emulated_gpu(name, precision, tolerance, compiled, tmp_path):
    path = models.export(name, models.DEFAULT_FOLDER)
    report = compiled(path, "--target=cuda-sm_90", "--precision", precision, "--dump", tmp_path)
    inputs = dict(np.load(path.with_suffix(".npz")))
    actual = emulated_session(report["models"][0]["bundle"], tmp_path / name).run(inputs)[0]
    error = relative_error(oracle(path).run(None, inputs)[0], actual)
    print(f"\n{name} in {precision} on an emulated GPU: off by {error:.0e}")
    assert error <= tolerance


def test_one_minilm_bundle_serves_every_size(compiled):
    path = models.export("minilm", models.DEFAULT_FOLDER)
    sizes = [(batch, length) for batch in range(1, 9) for length in (1, 2, 5, 17, 65)]
    assert_matches(
        path, compiled(path), [models.minilm_inputs(*size) for size in [*sizes, (2, 512)]]
    )


def test_minilm_after_onnx_runtimes_transformer_optimiser(compiled, tmp_path):
    optimised = optimize_model(str(models.export("minilm", models.DEFAULT_FOLDER)), "bert", 12, 384)
    assert optimised.get_fused_operator_statistics()["SkipLayerNormalization"] > 0
    path = tmp_path / "optimised.onnx"
    optimised.save_model_to_file(str(path))
    assert_matches(
        path, compiled(path), [models.minilm_inputs(2, 33), models.minilm_inputs(1, 128)]
    )


def test_int8_minilm(compiled, tmp_path):
    path = tmp_path / "int8.onnx"
    quantize_dynamic(models.export("minilm", models.DEFAULT_FOLDER), path)
    vocabulary = huggingface_hub.hf_hub_download("Xenova/all-MiniLM-L6-v2", "tokenizer.json")
    tokenizer = models.transformers.PreTrainedTokenizerFast(tokenizer_file=vocabulary)
    text = "A farm compiles each distinct kernel once, and every model that needs it shares it."
    inputs = dict(tokenizer([text], return_tensors="np", return_token_type_ids=True))
    actual = Session(compiled(path)["models"][0]["bundle"]).run(inputs)[0].ravel()
    expected = oracle(path).run(None, inputs)[0].ravel()
    similarity = actual @ expected / np.linalg.norm(actual) / np.linalg.norm(expected)
    print(f"\nint8 MiniLM: cosine similarity {similarity:.5f}")
    assert similarity >= 0.999


def test_other_weights_compile_nothing_and_bundles_repeat(compiled, tmp_path):
    first = models.export("mobilenet_v2", models.DEFAULT_FOLDER)
    cold = compiled(first, "-j", "1")
    digest = hashlib.sha256((tmp_path / "model.kiln").read_bytes()).hexdigest()
    warm = compiled(first)
    parallel = compile_model(first, tmp_path / "model.kiln", "--store", tmp_path / "new", "-j", "4")
    assert {report["models"][0]["bundle_digest"] for report in (cold, warm, parallel)} == {digest}
    second = models.export("mobilenet_v2", tmp_path, seed=1)
    retrained = compiled(second)
    assert [report["kernels"]["compiled"] > 0 for report in (cold, warm, retrained)] == [
        True,
        False,
        False,
    ]
    assert_matches(second, retrained, [dict(np.load(second.with_suffix(".npz")))])


def test_the_pytorch_example(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    runpy.run_path(str(Path(__file__).resolve().parents[2] / "examples/pytorch_module.py"))
    assert "agree" in capsys.readouterr().out


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.int64], ids=str)
def test_pytorchs_tensors_go_in_by_dlpack(dtype, tmp_path):
    name = str(dtype).removeprefix("torch.").replace("float32", "float")
    text = f"g ({name}[m, n] x) => (float[m, n] y) {{ y = Cast<to = 1>(x) }}"
    model = onnx.parser.parse_model('<ir_version: 10, opset_import: ["" : 21]>' + text)
    session = kiln.load(kiln.compile(model, store=tmp_path))
    x = (torch.randn(5, 7) * 9).to(dtype).requires_grad_(dtype.is_floating_point)
    for view in (x, x.T, x[1:, ::2], x[:1].expand(3, 7), torch._neg_view(x)):
        assert torch.equal(torch.from_dlpack(session.run(None, {"x": view})[0]), view.float())
