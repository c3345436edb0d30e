"""The warm start of `torch.compile`: what its cache keeps, and what its keys cover."""

import json
import os
import subprocess
import sys
import warnings

import pytest
import tomllib
import torch
from torch import nn

from kiln_python import ROOT

# isort: split
import kiln.torch
from kiln.torch import FallbackWarning, _cache, _keys, _version, statistics

pytestmark = pytest.mark.filterwarnings("error::kiln.torch.FallbackWarning")

PROGRAM = """
import json, sys, torch

torch.manual_seed(0)
first, second = torch.nn.Linear(5, 9), torch.nn.Linear(9, 3)

def model(x):
    y = first(x).relu()
    torch._dynamo.graph_break()
    return second((y + 1).digamma())

fast = torch.compile(model, backend="kiln")
with torch.no_grad():
    for rows in (2, 3, 7):
        x = torch.randn(rows, 5)
        torch.testing.assert_close(fast(x), model(x))
counts = vars(sys.modules["kiln.torch"].statistics())
print(json.dumps(counts | {"exporter": "onnxscript" in sys.modules}))
"""


@pytest.fixture(autouse=True)
def cache(torch_cache):
    return torch_cache


def work_for(function, *args, **options):
    """Starts Dynamo afresh, checks one call, and returns how many exports and compiles it took."""
    torch.compiler.reset()
    before = statistics()
    with torch.no_grad():
        fast = torch.compile(function, backend=kiln.torch.backend, options=options)
        torch.testing.assert_close(fast(*args), function(*args))
    after = statistics()
    assert after.kiln_runs > before.kiln_runs
    return after.exports - before.exports, after.compiles - before.compiles


def test_concurrent_processes_and_then_a_warm_one_through_the_entry_point(tmp_path):
    groups = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["entry-points"]
    installed = tmp_path / "kiln_compiler-0.dist-info"
    installed.mkdir()
    (installed / "METADATA").write_text("Name: kiln-compiler\nVersion: 0\n")
    entry = groups["torch_dynamo_backends"]["kiln"]
    (installed / "entry_points.txt").write_text(f"[torch_dynamo_backends]\nkiln = {entry}\n")
    environment = os.environ | {"PYTHONPATH": f"{tmp_path}:{ROOT / 'python'}"}

    def run(count):
        command = [sys.executable, "-c", PROGRAM]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        results = []
        for process in [subprocess.Popen(command, env=environment, **pipes) for _ in range(count)]:
            output, errors = process.communicate()
            assert process.returncode == 0, errors
            assert errors.count("FallbackWarning") == 1 and "digamma" in errors
            results.append(json.loads(output))
        return results

    assert sum(each["compiles"] for each in run(2)) >= 4
    assert run(1) == [
        {"exports": 0, "compiles": 0, "kiln_runs": 6, "pytorch_runs": 3, "exporter": False}
    ]


def test_the_key_covers_the_graph_the_arguments_and_the_weights():
    model, x = nn.Linear(6, 6), torch.randn(6, 6)
    assert work_for(lambda x: model(x) * 2, x) == (1, 1)
    assert work_for(lambda renamed: model(renamed) * 2, x + 1) == (0, 0)
    assert work_for(lambda x: model(x) * 3, x) == (1, 1)
    assert work_for(lambda x: model(x) * 2, x[:5]) == (1, 1)
    assert work_for(lambda x: model(x) * 2, x.t())[0] == 1
    assert work_for(lambda x: model(x) * 2, x, flags=["-O1"]) == (0, 1)
    model.weight.data[5, 5] += 1
    assert work_for(lambda x: model(x) * 2, x) == (0, 1)


def test_the_key_covers_the_default_type():
    x = torch.arange(5)
    assert work_for(lambda x: x / 3, x) == (1, 1)
    torch.set_default_dtype(torch.float64)
    try:
        assert work_for(lambda x: x / 3, x) == (1, 1)
    finally:
        torch.set_default_dtype(torch.float32)


def test_the_key_covers_versions(tmp_path, monkeypatch):
    model, x = nn.Linear(4, 3), torch.randn(4)
    assert work_for(model, x) == (1, 1)
    newer = tmp_path / "kiln"
    real = os.environ["KILN_COMMAND"]
    newer.write_text(f'#!/bin/sh\n[ "$1" = --version ] && exec echo 9\nexec "{real}" "$@"\n')
    newer.chmod(0o755)
    monkeypatch.setenv("KILN_COMMAND", str(newer))
    assert work_for(model, x) == (0, 1)
    monkeypatch.setattr(_keys, "_exporter", _keys._exporter.__wrapped__)
    assert work_for(model, x) == (0, 0)
    monkeypatch.setattr(torch.version, "git_version", "another")
    assert work_for(model, x) == (1, 1)
    version = _keys.importlib.metadata.version
    monkeypatch.setattr(_keys.importlib.metadata, "version", lambda name: version(name) + ".1")
    assert work_for(model, x) == (1, 1)


DAMAGE = [
    lambda data: b"",
    lambda data: data[: len(data) // 2],
    lambda data: data[:-100] + bytes([data[-100] ^ 1]) + data[-99:],
    lambda data: data.replace(_cache.HEADER, b"kiln-torch 2\n").replace(b"KILN", b"KILM"),
]


@pytest.mark.parametrize(("pattern", "work"), [("*.record", (1, 0)), ("*.kiln", (0, 1))])
def test_a_damaged_file_is_made_again(cache, pattern, work):
    model, x = nn.Linear(40, 30), torch.randn(40)
    work_for(model, x)
    for damage in DAMAGE:
        (path,) = cache.glob(pattern)
        data = damage(path.read_bytes())
        path.unlink()
        path.write_bytes(data)
        assert work_for(model, x) == work
    assert work_for(model, x) == (0, 0)


def test_the_bundles_used_longest_ago_are_removed(cache):
    models, x = [nn.Linear(500, 500) for _ in range(3)], torch.randn(500)
    cache.mkdir()
    (cache / "mine.kiln").write_bytes(bytes(5_000_000))
    order = [0, 1, 0, 2, 0, 2, 1]
    compiles = [work_for(models[index], x, cache_bytes=2_500_000)[1] for index in order]
    assert compiles == [1, 1, 0, 1, 0, 0, 1]
    assert (cache / "mine.kiln").exists()


def test_a_cache_that_cannot_be_written(cache):
    cache.touch()
    model, x = nn.Linear(4, 3), torch.randn(4)
    with pytest.warns(FallbackWarning, match="cannot write to its cache"):
        assert work_for(model, x) == (1, 1)
    with warnings.catch_warnings():
        warnings.simplefilter("error", FallbackWarning)
        assert work_for(model, x) == (1, 1)


def test_an_older_pytorch_than_the_extra_asks_for_runs_the_model_itself(monkeypatch):
    extras = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    assert f"torch>={_version.OLDEST}" in extras["optional-dependencies"]["torch"]
    monkeypatch.setattr(torch, "__version__", torch.torch_version.TorchVersion("2.9.1+cpu"))
    model, x = nn.Linear(3, 2), torch.randn(4, 3)
    with pytest.warns(FallbackWarning, match=r"needs PyTorch 2\.13 or later, and this is 2\.9\.1"):
        assert torch.equal(torch.compile(model, backend=kiln.torch.backend)(x), model(x))
    with pytest.raises(kiln.KilnError, match=r"needs PyTorch 2\.13 or later"):
        kiln.compile(model, example_inputs=x)
