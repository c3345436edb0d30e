"""`kiln compile --check` on ONNX's test_data_set layout."""

import json
import shutil
import subprocess
from pathlib import Path

import numpy as np
import onnx
import pytest

from kiln_python import KILN, compile_models

CASES = Path(onnx.__file__).parent / "backend/test/data"


@pytest.fixture
def check(tmp_path):
    def run(path):
        report = compile_models(
            path, "--check", "--store", tmp_path / "store", "-o", tmp_path / "out"
        )
        return report["models"][0]["check"]

    return run


@pytest.fixture
def case(tmp_path):
    return shutil.copytree(CASES / "node/test_sub", tmp_path / "case")


def change(path, edit):
    tensor = onnx.load_tensor(path)
    onnx.save_tensor(
        onnx.numpy_helper.from_array(edit(onnx.numpy_helper.to_array(tensor)), tensor.name), path
    )


@pytest.mark.parametrize(
    "name",
    [
        "node/test_gemm_all_attributes",
        "node/test_top_k",
        "node/test_and_bcast3v1d",
        "node/test_cast_FLOAT16_to_FLOAT",
        "node/test_nonzero_example",
        "simple/test_single_relu_model",
    ],
)
def test_onnxs_own_cases_pass(name, check):
    result = check(CASES / name / "model.onnx")
    assert (result["status"], result["against"]) == ("passed", "test data")


def test_every_set_counts(case, check):
    shutil.copytree(case / "test_data_set_0", case / "test_data_set_1")
    change(case / "test_data_set_1/output_0.pb", lambda y: y * np.float32(1.01))
    result = check(case / "model.onnx")
    assert result["status"] == "failed"
    assert result["message"].startswith("test_data_set_1: the output 'z' is off by 0.0099")


def test_names_decide_before_numbers(case, check):
    files = [case / f"test_data_set_0/input_{i}.pb" for i in range(2)]
    for file, data in zip(files, [file.read_bytes() for file in reversed(files)], strict=True):
        file.write_bytes(data)
    assert check(case / "model.onnx")["status"] == "passed"


def test_inputs_alone_are_judged_by_the_reference(case, check):
    (case / "test_data_set_0/output_0.pb").unlink()
    result = check(case / "model.onnx")
    assert (result["status"], result["against"]) == ("passed", "reference")


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda path: path.unlink(), "has 1 input_N.pb files, and the model needs 2"),
        (lambda path: path.write_bytes(path.read_bytes()[:40]), "input_1.pb"),
        (lambda path: change(path, lambda x: x.astype(np.float64)), "input_1.pb holds float64"),
        (lambda path: change(path, lambda x: x[1:]), "input 'y' must have the shape"),
    ],
)
def test_bad_data_fails_by_name(case, check, damage, message):
    damage(case / "test_data_set_0/input_1.pb")
    result = check(case / "model.onnx")
    assert result["status"] == "failed" and message in result["message"]


def test_diff_catches_a_wrong_result(case, tmp_path):
    (case / "test_data_set_0").rename(tmp_path / "golden")
    (tmp_path / "fleet.toml").write_text(
        '[[model]]\npath = "case/model.onnx"\ntest_data = "golden"'
    )
    model = onnx.load(case / "model.onnx")
    for name, op in [("old", "Sub"), ("new", "Add")]:
        model.graph.node[0].op_type = op
        onnx.save(model, case / "model.onnx")
        report = compile_models(
            tmp_path / "fleet.toml", "--check", "--store", tmp_path / "store", "-o", tmp_path / name
        )
        (tmp_path / f"{name}.json").write_text(json.dumps(report))
    done = subprocess.run(
        [KILN, "diff", "old.json", "new.json"],
        cwd=tmp_path,
        capture_output=True,
        text=True,
        check=False,
    )
    assert done.returncode == 1
    assert "fails its check: golden: the output 'z' is off by" in done.stdout
