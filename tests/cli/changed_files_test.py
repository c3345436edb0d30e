"""Files that change under a command, and commands that are killed while they write."""

import os
import subprocess

import numpy as np
import onnx
import pytest
from tests.support.proxy import Proxy

from farm_processes import Farm, until
from kiln_python import KILN, KilnError

CHANGED = "the file changed while it was being read"
OVERWRITTEN = "the bundle was overwritten while it was open"


def save_model(path, rows=256, seed=0, **how):
    model = onnx.parser.parse_model(
        '<ir_version: 10, opset_import: ["" : 21]>'
        f"g (float[1,{rows}] x) => (float[1,1024] y) {{ y = MatMul(x, w) }}"
    )
    weights = np.random.default_rng(seed).random((rows, 1024), np.float32)
    model.graph.initializer.append(onnx.numpy_helper.from_array(weights, "w"))
    onnx.save(model, path, **how)


def overwrite(path):
    with path.open("r+b") as file:
        file.seek(1 << 16)
        file.write(bytes(path.stat().st_size - (1 << 17)))


def truncate(path):
    os.truncate(path, 1000)


@pytest.fixture
def farm(tmp_path):
    with Farm(tmp_path) as farm:
        farm.start_coordinator()
        yield farm


def compile_while(farm, change, *flags):
    """Calls `change` once the model has been opened, and returns the status and the output."""
    command = [KILN, "compile", "m.onnx", "-o", "m.kiln", *flags, *farm.flags()]
    with subprocess.Popen(command, cwd=farm.folder, stderr=subprocess.PIPE, text=True) as process:
        until(lambda: farm.metrics()["kiln_jobs_waiting"])
        change()
        farm.start_worker("-j1")
        output = process.stderr.read()
    return process.returncode, output


def through_proxy(farm, midway, *arguments):
    with Proxy(farm.endpoint, midway) as proxy:
        return farm.kiln(*arguments, "--farm", proxy.endpoint, "--key", "user.key")


def large_bundle(farm):
    """Returns one that is several times as large as what a connection has under way."""
    save_model(farm.folder / "m.onnx", 16384)
    farm.kiln("compile", "m.onnx", "-o", "m.kiln", "--store", "local")
    return farm.folder / "m.kiln"


@pytest.mark.parametrize("change", [overwrite, truncate])
@pytest.mark.parametrize("name", ["m.onnx", "m.data"])
def test_a_model_that_changes_in_a_compile_gives_no_bundle(farm, name, change):
    save_model(farm.folder / "m.onnx", save_as_external_data=name == "m.data", location=name)
    status, output = compile_while(farm, lambda: change(farm.folder / name))
    assert status == 1
    assert CHANGED in output
    assert name in output
    assert not (farm.folder / "m.kiln").exists()


def test_a_model_that_is_replaced_compiles_as_it_was_and_is_not_checked_as_the_new_one(farm):
    save_model(farm.folder / "m.onnx")
    save_model(farm.folder / "new.onnx", seed=1)
    farm.kiln("compile", "m.onnx", "-o", "old.kiln", "--store", "local")
    _, output = compile_while(
        farm, lambda: os.replace(farm.folder / "new.onnx", farm.folder / "m.onnx"), "--check"
    )
    assert (farm.folder / "m.kiln").read_bytes() == (farm.folder / "old.kiln").read_bytes()
    assert "the model changed after it was compiled" in output
    save_model(farm.folder / "m.onnx")
    farm.kiln("compile", "m.onnx", "--check", *farm.flags())


@pytest.mark.parametrize("change", [overwrite, truncate])
def test_a_model_that_changes_in_a_submit_fails(farm, change):
    save_model(model := farm.folder / "m.onnx", 16384)
    build = through_proxy(farm, lambda: change(model), "submit", model)
    with pytest.raises(KilnError, match=CHANGED):
        farm.kiln("wait", build, *farm.flags())


@pytest.mark.parametrize("change", [overwrite, truncate])
def test_a_bundle_that_changes_is_neither_published_nor_reused(farm, change):
    bundle = large_bundle(farm)
    whole = bundle.read_bytes()
    with pytest.raises(KilnError, match=rf"m\.kiln: {OVERWRITTEN}"):
        through_proxy(farm, lambda: change(bundle), "publish", bundle, "m:prod")
    assert "m:prod" not in farm.kiln("tag", "list", *farm.flags())

    bundle.write_bytes(whole)
    through_proxy(farm, bundle.touch, "publish", bundle, "m:prod")
    with bundle.open("r+b") as file:
        file.seek(1 << 16)
        file.write(bytes(4 << 20))
    fetch = ["fetch", "m:prod", "-o", "out.kiln", "--reuse", bundle]
    with pytest.raises(KilnError, match=rf"m\.kiln: {OVERWRITTEN}"):
        through_proxy(farm, lambda: change(bundle), *fetch)
    farm.kiln(*fetch[:4], *farm.flags())
    assert (farm.folder / "out.kiln").read_bytes() == whole


@pytest.mark.parametrize("command", ["fetch", "wait"])
def test_a_killed_download_leaves_nothing(farm, command):
    farm.start_worker("-j1")
    farm.kiln("publish", large_bundle(farm), "m:prod", *farm.flags())
    name = "m:prod" if command == "fetch" else farm.kiln("submit", "m.onnx", *farm.flags())
    started = []
    with Proxy(farm.endpoint, lambda: started[0].kill()) as proxy:
        flags = ["--farm", proxy.endpoint, "--key", "user.key"]
        started.append(farm.start(KILN, command, name, "-o", "out/m.kiln", *flags))
        assert started[0].wait() == -9
    assert list((farm.folder / "out").iterdir()) == []
