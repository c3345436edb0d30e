"""The field fleet against ONNX Runtime: each model as it is shipped, with nothing refused."""

import pytest

import field_fleet
from kiln_python import compile_model, kiln


@pytest.mark.parametrize("name", field_fleet.FLEET)
def test_runs_right_as_exported_and_has_no_slow_kernel(name, tmp_path):
    path, bundle = field_fleet.model_path(name), tmp_path / "model.kiln"
    (model,) = compile_model(field_fleet.judged_path(path), bundle, "--store", tmp_path / "store")[
        "models"
    ]
    assert [kernel["origin"] for kernel in model["kernels"] if kernel["fallback"]] == []
    session = kiln.load(bundle, threads=2)
    peer = field_fleet.peer_session(field_fleet.judged_path(path))
    bundle.unlink()
    cases = field_fleet.cases_of(path)
    assert cases
    for case, inputs in cases.items():
        expected = field_fleet.as_arrays(peer.run(None, inputs))
        assert field_fleet.FLEET[name].judge(expected, session.run(None, inputs)) <= 1, case
