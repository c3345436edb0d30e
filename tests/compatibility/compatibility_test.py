"""What earlier releases wrote opens whole. compatibility/write.sh adds a release's files."""

import json
import shutil
import subprocess
import tarfile
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest

from farm_processes import Farm
from kiln_python import KILN, KilnError, kiln

FIXTURES = Path(__file__).parent
MODEL = FIXTURES / "model.onnxtxt"
RELEASES = sorted(folder for folder in FIXTURES.iterdir() if folder.name[0].isdigit())


@pytest.fixture(params=RELEASES, ids=lambda folder: folder.name)
def old(request, tmp_path):
    shutil.copytree(request.param, tmp_path, dirs_exist_ok=True)
    for name in ("store", "backups"):
        with tarfile.open(tmp_path / f"{name}.tar.gz") as archive:
            archive.extractall(tmp_path, filter="data")
    with Farm(tmp_path, store="new") as farm:
        yield farm


def assert_right(session):
    peer = onnxruntime.InferenceSession(
        onnx.parser.parse_model(MODEL.read_text()).SerializeToString()
    )
    for batch, negate in [(1, True), (5, False)]:
        x = np.random.default_rng(batch).standard_normal((batch, 2, 24, 24), np.float32)
        feed = {"x": x, "negate": np.array(negate)}
        np.testing.assert_allclose(session.run(None, feed)[0], peer.run(None, feed)[0], atol=1e-4)


def test_todays_bundle_format_has_a_fixture(tmp_path):
    def magic_and_version(path):
        return Path(path).read_bytes()[:12]

    kept = {magic_and_version(folder / "cpu.kiln") for folder in RELEASES}
    assert magic_and_version(kiln.compile(MODEL, tmp_path / "m.kiln", store=tmp_path)) in kept


def test_bundles(old):
    assert_right(kiln.load(old.folder / "cpu.kiln", trust=old.folder / "release.pub"))
    assert "cuda-sm_80" in old.kiln("inspect", "cuda.kiln")


def test_gpu_bundles_whose_blocks_share_a_result():
    bundles = list(FIXTURES.glob("*/cuda-split.kiln"))
    assert {bundle.read_bytes()[8] for bundle in bundles} >= {4}
    for bundle in bundles:
        assert b"cuda-sm_80" in subprocess.check_output([KILN, "inspect", bundle])


def test_universal_bundles_shared_weights_and_slots():
    folders = [folder for folder in RELEASES if (folder / "shared.kiln").exists()]
    assert folders
    model = onnx.load(FIXTURES / "adapted/model.onnx")
    weight = onnx.numpy_helper.to_array(model.graph.initializer[0])
    x = np.random.default_rng(0).standard_normal((3, 20), np.float32)
    for folder in folders:
        assert_right(kiln.load(folder / "universal.kiln"))
        trust = {"trust": folder / "shared.pub", "shared_weights": folder / "weights"}
        session = kiln.load((folder / "shared.kiln").read_bytes(), **trust)
        # Both of the adapter's matrices are ones, and its scale is 8.
        (y,) = session.run(None, {"x": x}, adapter=session.load_adapter(FIXTURES / "adapted"))
        np.testing.assert_allclose(y, x @ (weight + 8), atol=1e-4)


def test_context_models():
    from kiln.onnxruntime import InferenceSession

    models = list(FIXTURES.glob("*/model_ctx.onnx"))
    assert models
    for model in models:
        assert_right(InferenceSession(model, command="false"))


@pytest.mark.parametrize("restored", [False, True])
def test_a_store_keeps_its_keys_tags_and_builds(old, restored):
    old.store = old.folder / "store"
    if restored:
        shutil.rmtree(old.store)
        old.kiln("store", "restore", "backups", "--store=store")
    old.kiln("store", "backup", "backups", "--store=store")
    with pytest.raises(KilnError, match="another store"):
        old.kiln("store", "backup", "backups", "--store=new")
    assert old.kiln("store", "backups", "backups", "--verify").count("whole") == 2
    for table in [*old.folder.glob("backups/*/*.sst"), *old.store.glob("db/*.sst")]:
        assert table.parent.stat().st_mode & 0o007 == 0
    old.start_coordinator("--keep=3650d")
    old.kiln("store", "verify", "--store=store")
    for name, target in [("cpu.kiln", "x86-64-v2"), ("cuda.kiln", "cuda-sm_80")]:
        old.kiln(
            "fetch", "model:stable", "--target", target, "-o", "got.kiln", *old.flags("reader")
        )
        assert (old.folder / "got.kiln").read_bytes() == (old.folder / name).read_bytes()
    build = (old.folder / "build").read_text().strip()
    old.kiln("wait", build, "-o", "out", "--timeout=1m", *old.flags("reader"))
    assert_right(kiln.load(old.folder / "out/model.kiln"))


def test_tuning_records_still_serve(old):
    then = json.loads((old.folder / "tuned.json").read_text())
    assert then["tuning"] != "none"
    options = {"target": then["models"][0]["target"], "store": old.folder / "store"}
    for flags in ([], ["--tuning=" + then["tuning"]]):
        assert kiln.compile(MODEL, flags=flags, **options).report["tuning"] == then["tuning"]


def test_trust_mtime_follows_the_tuning_records(old):
    then = json.loads((old.folder / "tuned.json").read_text())
    options = {"target": then["models"][0]["target"], "store": old.folder / "store"}
    times = []
    for flags, wanted in [(["--tuning=none"], "none"), ([], then["tuning"]), ([], then["tuning"])]:
        bundle = kiln.compile(
            MODEL, old.folder / "m.kiln", flags=["--trust-mtime", *flags], **options
        )
        assert bundle.report["tuning"] == wanted
        times.append(bundle.path.stat().st_ctime_ns)
    assert times[1] == times[2]


def test_an_exported_cache_and_a_report(old):
    def entries():
        return json.loads(old.kiln("store", "stats", "--json", "--store=new"))["entries"]

    before = entries()
    old.kiln("store", "import", "cache.kilnstore", "--trust=release.pub", "--store=new")
    assert entries() > before
    old.kiln("diff", "report.json", "report.json")
