"""Models and arrays as ONNX's and NumPy's own libraries write them."""

import subprocess

import numpy as np
import onnx
import pytest

from kiln_python import KILN, KilnError, Session, compile_model, compile_models

WEIGHT = np.arange(12, dtype=np.float32).reshape(3, 4)
X = np.arange(6, dtype=np.float32).reshape(2, 3)


def product_model():
    model = onnx.parser.parse_model(
        '<ir_version: 10, opset_import: ["" : 21]>'
        "g (float[N,3] x) => (float[N,4] y) { y = MatMul(x, w) }"
    )
    model.graph.initializer.append(onnx.numpy_helper.from_array(WEIGHT, "w"))
    return model


def save_external(path, location, offset=0):
    model = product_model()
    onnx.external_data_helper.set_external_data(model.graph.initializer[0], location, offset)
    model.graph.initializer[0].ClearField("raw_data")
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(model.SerializeToString())


def compiled(path, tmp_path):
    compile_model(path, tmp_path / "m.kiln", "--store", tmp_path / "store")
    return tmp_path / "m.kiln"


def test_external_data_may_be_unaligned_and_past_4_gb(tmp_path):
    offset = 2**32 + 1
    save_external(tmp_path / "m.onnx", "m.data", offset)
    with (tmp_path / "m.data").open("wb") as sparse:
        sparse.seek(offset)
        sparse.write(WEIGHT.tobytes())
    result = Session(compiled(tmp_path / "m.onnx", tmp_path)).run({"x": X})[0]
    np.testing.assert_array_equal(result, X @ WEIGHT)


@pytest.mark.parametrize("location", ["../outside.data", "link.data", "{}/outside.data"])
def test_external_data_may_not_leave_the_folder(location, tmp_path):
    (tmp_path / "outside.data").write_bytes(WEIGHT.tobytes())
    save_external(tmp_path / "model/m.onnx", location.format(tmp_path))
    (tmp_path / "model/link.data").symlink_to("../outside.data")
    with pytest.raises(KilnError, match="outside the model's folder"):
        compiled(tmp_path / "model/m.onnx", tmp_path)


def test_short_external_data_is_named(tmp_path):
    save_external(tmp_path / "m.onnx", "m.data")
    (tmp_path / "m.data").write_bytes(WEIGHT.tobytes()[:-1])
    with pytest.raises(KilnError, match=r'tensor "w": external data "m\.data" is truncated'):
        compiled(tmp_path / "m.onnx", tmp_path)


def test_every_truncation_and_flipped_bit_ends_in_a_bundle_or_a_message(tmp_path):
    whole = product_model().SerializeToString()
    for at in range(len(whole)):
        (tmp_path / f"cut{at}.onnx").write_bytes(whole[:at])
        flipped = bytes([whole[at] ^ 1 << at % 8])
        (tmp_path / f"flip{at}.onnx").write_bytes(whole[:at] + flipped + whole[at + 1 :])
    for model in compile_models(tmp_path, "-o", tmp_path, "--store", tmp_path / "store")["models"]:
        if model["error"] or model["name"].startswith("cut"):
            assert f"{model['name']}.onnx: " in model["error"]
            assert "internal error" not in model["error"]
            assert "worker was lost" not in model["error"]


@pytest.mark.parametrize("saved", [X, np.asfortranarray(X), X.astype(">f4"), X[:0]])
def test_npy_files_in_any_order(saved, tmp_path):
    onnx.save(product_model(), tmp_path / "m.onnx")
    np.save(tmp_path / "x.npy", saved)
    bundle = compiled(tmp_path / "m.onnx", tmp_path)
    flags = [f"--input=x={tmp_path}/x.npy", f"--output-dir={tmp_path}"]
    subprocess.run([KILN, "run", bundle, *flags], check=True, capture_output=True)
    np.testing.assert_array_equal(np.load(tmp_path / "output_0.npy"), saved @ WEIGHT)
