"""A loaded bundle whose file changes gives its own results or an error, and nothing else."""

import contextlib
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

from kiln_python import KilnError, compile_model, kiln

WIDTH = 512
X = {"x": np.ones((1, WIDTH), np.float32)}
OVERWRITTEN = r"live\.kiln: the bundle was overwritten while it was open"
PRODUCT = f"g (float[1,{WIDTH}] x) => (float[1,{WIDTH}] y) {{ y = MatMul(x, w) }}"
SUM = f"""g (float[1,{WIDTH}] x, float[1,{WIDTH}] past)
    => (float[1,{WIDTH}] y, float[1,{WIDTH}] now) {{ y = MatMul(x, w)  now = Add(past, y) }}"""


def compiled(model, path, *flags):
    onnx.save(model, path.with_suffix(".onnx"))
    compile_model(path.with_suffix(".onnx"), path, "--store", path.parent / "store", *flags)
    return path


def product(path, weight, graph=PRODUCT, *flags):
    model = onnx.parser.parse_model('<ir_version: 10, opset_import: ["" : 21]>' + graph)
    weights = np.full((WIDTH, WIDTH), weight, np.float32)
    model.graph.initializer.append(onnx.numpy_helper.from_array(weights, "w"))
    return compiled(model, path, *flags)


@pytest.fixture(scope="module")
def bundles(tmp_path_factory):
    folder = tmp_path_factory.mktemp("bundles")
    return product(folder / "one.kiln", 1), product(folder / "two.kiln", 2)


@pytest.fixture
def live(bundles, tmp_path):
    return Path(shutil.copy(bundles[0], tmp_path / "live.kiln"))


@contextlib.contextmanager
def repeating(statement, *paths):
    """Has another process repeat a statement about `paths`, whose contents are in `data`."""
    program = f"""import os, sys
paths = sys.argv[1:]
data = [open(path, "rb").read() for path in paths]
print(flush=True)
while True:
    {statement}"""
    with subprocess.Popen([sys.executable, "-c", program, *paths], stdout=subprocess.PIPE) as other:
        other.stdout.readline()
        try:
            yield
        finally:
            other.kill()


def write_in_place(path, source):
    with path.open("r+b") as file:
        file.write(source.read_bytes())


def write_and_restore_time(path, source):
    before = path.stat()
    write_in_place(path, source)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def write_under_another_name(path, source):
    write_in_place(path.rename(path.with_name("moved")), source)


@pytest.mark.parametrize(
    "change",
    [
        lambda path, source: shutil.copyfile(source, path),
        lambda path, _: os.truncate(path, 100),
        write_in_place,
        write_and_restore_time,
        write_under_another_name,
    ],
)
def test_other_weights_fail_every_later_run(bundles, live, change):
    session = kiln.load(live, threads=2)
    assert (session.run(None, X)[0] == WIDTH).all()
    change(live, bundles[1])
    for _ in range(2):
        with pytest.raises(KilnError, match=OVERWRITTEN):
            session.run(None, X)


@pytest.mark.parametrize(
    "change",
    [
        lambda path, two: os.replace(shutil.copy(two, path.with_name("new")), path),
        lambda path, _: path.unlink(),
        lambda path, _: path.chmod(0o400),
        lambda path, _: os.link(path, path.with_name("link")),
        lambda path, _: path.touch(),
        lambda path, two: shutil.copyfile(two.with_name("one.kiln"), path),
    ],
)
def test_the_same_weights_stay_mapped_and_right(bundles, live, change):
    session = kiln.load(live)
    change(live, bundles[1])
    assert (session.run(None, X)[0] == WIDTH).all()
    assert str(live) in Path("/proc/self/maps").read_text()


@pytest.mark.parametrize("mode", ["wb", "r+b"])
def test_a_write_during_a_run_gives_no_other_numbers(bundles, live, mode):
    statement = f"[open(paths[0], '{mode}').write(each) for each in data[1:]]"
    for _ in range(10):
        live.unlink()
        session = kiln.load(shutil.copy(bundles[0], live), threads=2)
        results, error = set(), OVERWRITTEN.replace("\\", "")
        with repeating(statement, live, *reversed(bundles)):
            try:
                for _ in range(500):
                    results.update(np.unique(session.run(None, X)[0]))
            except KilnError as failure:
                error = str(failure)
        assert results <= {WIDTH}
        assert "the bundle was overwritten while it was open" in error


def test_a_file_that_is_touched_all_the_time_counts_each_run_once(tmp_path):
    path = product(tmp_path / "sum.kiln", 1, SUM, "--state", "past=now")
    session = kiln.load(path)
    state = session.new_state()
    with repeating("os.utime(paths[0])", path):
        for _ in range(2000):
            assert (session.run(None, X, state=state)[0] == WIDTH).all()
    assert (state.get("past") == 2000 * WIDTH).all()


def test_a_forest_never_walks_the_tables_of_its_file(tmp_path):
    trees = 4000
    node = onnx.helper.make_node(
        "TreeEnsembleRegressor",
        ["x"],
        ["y"],
        domain="ai.onnx.ml",
        n_targets=1,
        nodes_treeids=np.repeat(range(trees), 3).tolist(),
        nodes_nodeids=[0, 1, 2] * trees,
        nodes_featureids=[0] * 3 * trees,
        nodes_modes=["BRANCH_LEQ", "LEAF", "LEAF"] * trees,
        nodes_values=[0.0] * 3 * trees,
        nodes_truenodeids=[1, 0, 0] * trees,
        nodes_falsenodeids=[2, 0, 0] * trees,
        target_treeids=np.repeat(range(trees), 2).tolist(),
        target_nodeids=[1, 2] * trees,
        target_ids=[0] * 2 * trees,
        target_weights=[0.0, 1.0] * trees,
    )
    model = onnx.parser.parse_model(
        '<ir_version: 10, opset_import: ["" : 21, "ai.onnx.ml" : 3]>'
        f"g (float[1,{WIDTH}] x) => (float[1,1] y) {{}}"
    )
    model.graph.node.append(node)
    path = compiled(model, tmp_path / "forest.kiln")
    session = kiln.load(path)
    path.write_bytes(b"\x7f" * path.stat().st_size)
    assert session.run(None, X)[0].item() == trees
