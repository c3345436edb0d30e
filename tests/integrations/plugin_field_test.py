"""The field fleet through the plugin, against plain ONNX Runtime."""

from pathlib import Path

import pytest
from plugin_sessions import options_with, placement, plugin, profile

import field_fleet
from kiln_python import compile_model

# ONNX Runtime may keep the nodes that make a classifier's dictionaries and copy its labels.
MAY_STAY = {"Kiln", "ZipMap", "Cast", "Identity"}
# Without VNNI, it keeps these too, and all that leads to them.
INT8_PRODUCTS = {"QLinearConv", "MatMulInteger", "MatMulIntegerToFloat", "DynamicQuantizeMatMul"}
HAS_VNNI = "avx512_vnni" in Path("/proc/cpuinfo").read_text()


@pytest.mark.parametrize("ahead", [False, True], ids=["in the session", "ahead of time"])
@pytest.mark.parametrize("name", field_fleet.FLEET)
def test_is_right_and_runs_in_one_bundle(name, ahead, tmp_path, tmp_path_factory):
    path = field_fleet.model_path(name)
    model = judged = field_fleet.judged_path(path)
    store = tmp_path_factory.getbasetemp() / "store"
    if ahead:
        compile_model(
            judged, model := tmp_path / "m.onnx", "--format=onnxruntime", "--store", store
        )
    session = plugin.InferenceSession(model, profile(options_with(), tmp_path), store=store)
    peer = field_fleet.peer_session(judged)
    for bundle in tmp_path.glob("*.kiln"):
        bundle.unlink()
    for case, inputs in field_fleet.cases_of(path).items():
        expected, actual = (field_fleet.as_arrays(x.run(None, inputs)) for x in (peer, session))
        assert field_fleet.FLEET[name].judge(expected, actual) <= 1, case
    placed = placement(session)
    if not HAS_VNNI and INT8_PRODUCTS.intersection(placed):
        assert name.endswith(("_qdq", "_qoperator", "_int8", "_quantized"))
    else:
        assert placed.count("Kiln") == 1 and set(placed) <= MAY_STAY, placed
