"""Bundles that share their weights, universal bundles, and --trust-mtime."""

import ctypes
import fcntl
import json
import os
import shutil
import time

import onnx
import pytest
from tests.support.variants import (
    assert_runs_as,
    feed_for,
    model_of,
    random_tensors,
    run_kiln,
    save_checkpoint,
)

from farm_processes import Farm
from kiln_python import BUILT, KilnError, kiln, offer_listings

# One weight is several chunks, one is mapped, one is copied, one is precomputed and one is tiny.
SHAPES = {"table": (700, 384), "first": (384, 96), "last": (96, 50), "scale": (384,), "bias": (50,)}
GRAPH = """g (int64[n] i) => (float[n, 50] y) {
  e = Gather(table, i)  s = Exp(scale)  x = Mul(e, s)  h = MatMul(x, first)  r = Relu(h)
  p = MatMul(r, last)  y = Add(p, bias) }"""
SHARE = ["-o", "out", "--shared-weights", "out/weights"]
UNIVERSAL = ["--universal", "--target=x86-64-v4-amx", "--target=x86-64-v2", "--target=x86-64-v4"]


def variant(seed):
    return model_of(GRAPH, random_tensors(SHAPES) | random_tensors({"last": SHAPES["last"]}, seed))


@pytest.fixture(scope="module")
def compiled(tmp_path_factory):
    folder = tmp_path_factory.mktemp("fleet")
    (folder / "models").mkdir()
    for seed in (1, 2):
        onnx.save(variant(seed), folder / f"models/{seed}.onnx")
    run_kiln(folder, "compile", "models", *SHARE)
    run_kiln(folder, "compile", "models", "-o", "whole")
    run_kiln(folder, "keys", "signing", "key")
    return folder


@pytest.fixture
def here(compiled, tmp_path):
    shutil.copytree(
        compiled, tmp_path, dirs_exist_ok=True, ignore=lambda *_: ["coordinator.socket"]
    )
    return tmp_path


def weights_in(folder):
    return sorted(folder.glob("*.weight"), key=lambda path: path.stat().st_size)


def identities(folder):
    return {path: (path.stat().st_ino, path.stat().st_ctime_ns) for path in weights_in(folder)}


def flip(path, at=-100):
    with path.open("r+b") as file:
        file.seek(at, os.SEEK_END if at < 0 else os.SEEK_SET)
        byte = file.read(1)[0]
        file.seek(-1, os.SEEK_CUR)
        file.write(bytes([byte ^ 64]))


def test_each_weight_is_stored_and_mapped_once(here):
    assert len(weights_in(here / "out/weights")) == 5
    before = len(os.listdir("/proc/self/fd"))
    sessions = [kiln.load(here / f"out/{seed}.kiln", threads=1) for seed in (1, 2)]
    assert len(os.listdir("/proc/self/fd")) <= before + 2
    with open("/proc/self/maps") as maps:
        assert maps.read().count(str(weights_in(here / "out/weights")[-1])) == 1
    for seed, session in enumerate(sessions, 1):
        assert_runs_as(session, variant(seed))


def test_a_gpu_has_one_copy_of_each_weight(here):
    run_kiln(here, "compile", "models", *SHARE, "--target=cuda-sm_80", "--dump=dump")
    offer_listings(here / "dump/1")
    used = ctypes.CDLL(str(BUILT / "tests/support/cuda/libcuda.so.1")).kiln_emulator_uploaded_bytes
    start = used()
    first = kiln.load(here / "out/1.kiln")
    middle = used()
    second = kiln.load(here / "out/2.kiln")
    assert used() - middle < (middle - start) / 20
    del first
    assert_runs_as(second, variant(2))


def test_the_folder_is_found_by_its_relative_path_unless_that_is_overridden(here, monkeypatch):
    (here / "out").rename(here / "moved")
    (here / "link.kiln").symlink_to(here / "moved/1.kiln")
    assert_runs_as(here / "link.kiln", variant(1))
    (here / "moved/weights").rename(here / "elsewhere")
    with pytest.raises(KilnError, match=r"1\.kiln: .*moved/weights.*KILN_SHARED_WEIGHTS"):
        kiln.load(here / "moved/1.kiln")
    content = (here / "moved/1.kiln").read_bytes()
    with pytest.raises(KilnError, match="KILN_SHARED_WEIGHTS"):
        kiln.load(content)
    monkeypatch.setenv("KILN_SHARED_WEIGHTS", str(here / "elsewhere"))
    assert_runs_as(content, variant(1))
    monkeypatch.setenv("KILN_SHARED_WEIGHTS", str(here))
    assert_runs_as(kiln.load(content, shared_weights=here / "elsewhere"), variant(1))


@pytest.mark.parametrize("which", [0, -1])
@pytest.mark.parametrize("harm", [os.remove, flip, lambda path: os.truncate(path, 64)])
def test_a_missing_or_damaged_weight_is_named_and_a_compile_puts_it_back(here, which, harm):
    weight = weights_in(here / "out/weights")[which]
    others = {path: its for path, its in identities(weight.parent).items() if path != weight}
    harm(weight)
    with pytest.raises(KilnError, match=rf"{weight.name} is (missing|damaged)"):
        kiln.load(here / "out/1.kiln")
    run_kiln(here, "compile", "models", *SHARE)
    assert others.items() <= identities(weight.parent).items()
    assert_runs_as(here / "out/1.kiln", variant(1))


@pytest.mark.parametrize("harm", [flip, lambda path: os.truncate(path, 0)])
def test_a_weight_that_changes_while_it_is_open_fails_the_run(here, harm):
    session = kiln.load(here / "out/1.kiln")
    *_, touched, weight = weights_in(here / "out/weights")
    touched.touch()
    assert_runs_as(session, variant(1))
    shutil.copy(touched, here / "copy")
    os.replace(here / "copy", touched)
    assert_runs_as(session, variant(1))
    content = weight.read_bytes()
    harm(weight)
    with pytest.raises(KilnError, match=f"{weight.name} was overwritten"):
        session.run(None, feed_for(session))
    weight.write_bytes(content)
    assert_runs_as(here / "out/2.kiln", variant(2))


def test_a_torn_index_loses_only_its_last_record(here):
    index = here / "out/weights/index-1"
    whole = index.read_bytes()
    index.write_bytes(whole[:-30])
    for _ in range(2):
        run_kiln(here, "compile", "models", *SHARE)
        assert index.stat().st_size == len(whole) - 30 + 88


def test_one_signature_serves_both_forms_and_covers_the_weights(here):
    for bundle in ("out/1.kiln", "whole/1.kiln"):
        run_kiln(here, "sign", bundle, "--signing-key=key.pem")
    run_kiln(here, "sign", "out/1.kiln", "--signing-key=key.pem", "-o", "signed/a/1.kiln")
    assert_runs_as(kiln.load(here / "signed/a/1.kiln", trust=here / "key.pub"), variant(1))
    run_kiln(here, "weights", "embed", "out/1.kiln", "-o", "embedded.kiln")
    assert (here / "embedded.kiln").read_bytes() == (here / "whole/1.kiln").read_bytes()
    # The second model has the same code, and intact weights of its own.
    with (here / "out/2.kiln").open("ab") as forged:
        forged.write((here / "out/1.kiln").read_bytes()[-96:])
    with pytest.raises(KilnError, match="does not match its signature"):
        kiln.load(here / "out/2.kiln", trust=here / "key.pub")


def test_gc_removes_just_what_no_bundle_uses(here):
    folder = here / "out/weights"
    (folder / "notes.txt").write_text("mine")
    run_kiln(here, "compile", "models/1.onnx", "-o", "far/1.kiln", "--shared-weights", folder)
    (here / "out/1.kiln").unlink()
    (here / "out/2.kiln").rename(here / "out/kept")
    run_kiln(here, "publish", "out/kept", "m:1")
    for places in ([], [here]):
        assert run_kiln(here, "weights", "gc", folder, *places).startswith("0 weights removed")
    (here / "far/1.kiln").unlink()
    (here / "out/cut.kiln").write_bytes((here / "out/kept").read_bytes()[:-1])
    with pytest.raises(KilnError, match=r"nothing was removed, because of .*cut\.kiln"):
        run_kiln(here, "weights", "gc", folder)
    (here / "out/cut.kiln").unlink()
    with (folder / "lock").open() as lock:
        fcntl.flock(lock, fcntl.LOCK_SH)
        with pytest.raises(KilnError, match=r"status 3.*is adding"):
            run_kiln(here, "weights", "gc", folder)
    assert run_kiln(here, "weights", "gc", folder, "--dry-run").startswith("1 weight would")
    assert run_kiln(here, "weights", "gc", folder).startswith("1 weight removed")
    assert (folder / "notes.txt").exists()
    assert_runs_as(here / "out/kept", variant(2))
    run_kiln(here, "compile", "models", *SHARE)
    assert_runs_as(here / "out/1.kiln", variant(1))


def test_wait_publish_and_fetch_give_the_same_bundles(here):
    def same(a, b):
        return (here / a).read_bytes() == (here / b).read_bytes()

    build = run_kiln(here, "submit", "-q", "models").strip()
    run_kiln(here, "wait", build, "-o", "waited", "--shared-weights", "waited/weights")
    assert same("waited/2.kiln", "out/2.kiln")
    run_kiln(here, "sign", "out/1.kiln", "--signing-key=key.pem")
    run_kiln(here, "publish", "out/1.kiln", "m:1")
    run_kiln(here, "publish", "whole/2.kiln", "m:2")
    run_kiln(here, "fetch", "m:1", "-o", "plain.kiln", "--reuse=out/2.kiln", "--trust=key.pub")
    assert_runs_as(
        kiln.load((here / "plain.kiln").read_bytes(), trust=here / "key.pub"), variant(1)
    )
    into = "--shared-weights=got/weights"
    with pytest.raises(KilnError, match="m:2: it is not signed"):
        run_kiln(here, "fetch", "m:2", "-o", "got/2.kiln", into, "--trust=key.pub")
    assert not (here / "got/2.kiln").exists()
    assert " kB received" in run_kiln(
        here, "fetch", "m:1", "-o", "got/1.kiln", into, "--trust=key.pub"
    )
    flip(weights_in(here / "got/weights")[-1])
    assert " MB received" in run_kiln(here, "fetch", "m:2", "-o", "got/2.kiln", into)
    assert same("got/1.kiln", "out/1.kiln")
    assert same("got/2.kiln", "out/2.kiln")
    assert_runs_as(here / "got/2.kiln", variant(2))


def test_a_universal_bundle_runs_its_best_target_and_shares_what_it_can(here):
    checked = ["--check", "--report=report.json", "--target=cuda-sm_80"]
    assert "2 bundles written" in run_kiln(
        here, "compile", "models/1.onnx", *UNIVERSAL, *checked, "-o", "u"
    )
    models = json.loads((here / "report.json").read_text())["models"]
    assert [each["bundle"] for each in models] == ["u/1.kiln"] * 3 + ["u/1.cuda-sm_80.kiln"]
    runs = [each["target"] for each in models if each["check"]["status"] == "passed"]
    best = next(name for name in ("x86-64-v4-amx", "x86-64-v4", "x86-64-v2") if name in runs)
    assert kiln.load(here / "u/1.kiln").target == best
    for target in runs:
        assert_runs_as(kiln.load(here / "u/1.kiln", target=target), variant(1))
    with pytest.raises(KilnError, match="no code for aarch64, but only for x86-64-v2, "):
        kiln.load(here / "u/1.kiln", target="aarch64")
    # The table is stored once, and the two targets with the same registers share the rest.
    assert (here / "u/1.kiln").stat().st_size < (here / "whole/1.kiln").stat().st_size + 300_000
    assert [
        (here / name).read_bytes()[8] for name in ("whole/1.kiln", "u/1.kiln", "out/1.kiln")
    ] == [2, 3, 3]


def test_a_universal_bundle_travels_and_can_share_its_weights(here):
    run_kiln(here, "compile", "models/1.onnx", *UNIVERSAL, "-o", "u.kiln")
    build = run_kiln(here, "submit", "-q", "models/1.onnx", *UNIVERSAL).strip()
    run_kiln(here, "wait", build, "-o", "s.kiln", "--shared-weights=w")
    assert_runs_as(here / "s.kiln", variant(1))
    run_kiln(here, "publish", "s.kiln", "m:all")
    run_kiln(here, "fetch", "m:all", "-o", "got.kiln", "--target=x86-64-v4")
    assert (here / "got.kiln").read_bytes() == (here / "u.kiln").read_bytes()
    with pytest.raises(KilnError, match="one of x86-64-v2, x86-64-v4, x86-64-v4-amx"):
        run_kiln(here, "fetch", "m:all", "-o", "got.kiln", "--target=aarch64")


def test_a_universal_bundle_is_not_written_without_one_of_its_targets(here):
    with Farm(here, store="farm") as farm:
        farm.start_coordinator()
        farm.start_worker("-j1", "--target=x86-64-v2")
        with pytest.raises(KilnError, match="status 3"):
            farm.kiln(
                "compile",
                "models/1.onnx",
                *UNIVERSAL,
                "-o",
                "u.kiln",
                "--timeout=2s",
                *farm.flags(),
            )
    assert not (here / "u.kiln").exists()


def rewritten(here, *flags):
    """Compiles with --trust-mtime, and returns the names of the bundles that it has touched."""

    def times():
        return {path.stem: path.stat().st_ctime_ns for path in (here / "out").glob("*.kiln")}

    time.sleep(0.05)
    before = times()
    run_kiln(here, "compile", "--trust-mtime", "--report=report.json", *flags)
    return sorted(name for name, now in times().items() if before.get(name) != now)


def change_keeping_times(path, change):
    status = path.stat()
    change(path)
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))


@pytest.mark.parametrize("output", [SHARE, SHARE[:2], [*SHARE, *UNIVERSAL]])
def test_trust_mtime_skips_just_what_is_unchanged(here, output):
    def report():
        models = json.loads((here / "report.json").read_text())["models"]
        return [each | {"compile_seconds": 0} for each in models]

    flags = ["models", *output]
    assert rewritten(here, *flags) == ["1", "2"]
    first = report()
    assert rewritten(here, *flags) == []
    assert report() == first
    change_keeping_times(here / "models/1.onnx", lambda path: onnx.save(variant(3), path))
    assert rewritten(here, *flags) == ["1"]
    assert_runs_as(here / "out/1.kiln", variant(3))
    change_keeping_times(here / "out/2.kiln", flip)
    assert rewritten(here, *flags) == ["2"]
    flip(here / "out/.kiln-stamps/1.kiln.stamp")
    assert rewritten(here, *flags) == ["1"]
    assert rewritten(here, *flags, "--dim=n=3") == ["1", "2"]


def test_trust_mtime_follows_every_file_of_a_bundle(here):
    onnx.save(variant(1), here / "m.onnx", save_as_external_data=True, location="m.data")
    for seed in (4, 5):
        save_checkpoint(
            here / f"{seed}.safetensors", random_tensors({"last": SHAPES["last"]}, seed)
        )
    (here / "now.safetensors").symlink_to("4.safetensors")
    flags = ["m.onnx", "--weights=now.safetensors", *SHARE]
    assert rewritten(here, *flags) == ["now"]
    for change in [
        (here / "m.data").touch,
        weights_in(here / "out/weights")[-1].unlink,
        lambda: (
            os.symlink("5.safetensors", here / "new"),
            os.replace(here / "new", here / "now.safetensors"),
        ),
    ]:
        assert rewritten(here, *flags) == []
        change()
        assert rewritten(here, *flags) == ["now"]
    assert_runs_as(here / "out/now.kiln", variant(5))
