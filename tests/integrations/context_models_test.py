"""EPContext models, as the plugin and `kiln compile --format onnxruntime` write them."""

import shutil
import subprocess

import numpy as np
import onnx
import onnxruntime
import pytest
from plugin_sessions import (
    check,
    divided,
    floats,
    options_with,
    parsed,
    plugin,
    through_text,
    whole,
)

from kiln_python import KILN, compile_models

pytestmark = pytest.mark.usefixtures("own_store")
ROWS = [{"x": floats(count, 37)} for count in (1, 130)]
NO_COMPILER = {"command": "/nonexistent/kiln"}


def compiled(model, folder, *flags, **saving):
    onnx.save(model, folder / "m.onnx", **saving)
    flags = ("--format=onnxruntime", "-o", folder / "out", *flags)
    (result,) = compile_models(folder / "m.onnx", *flags)["models"]
    assert result["error"] == ""
    return folder / "out/m_ctx.onnx", result


def edit_context(path, name, value):
    model = onnx.load(path)
    next(x for x in model.graph.node[0].attribute if x.name == name).s = value.encode()
    onnx.save(model, path)


@pytest.mark.parametrize("embeds", [False, True])
@pytest.mark.parametrize("writer", ["session", "ModelCompiler"])
def test_what_the_plugin_writes_loads_elsewhere_with_no_compiler(writer, embeds, tmp_path, capfd):
    (tmp_path / "made").mkdir()
    onnx.save(divided(), source := tmp_path / "made/m.onnx")
    if writer == "session":
        entries = {"ep.context_enable": "1", "ep.context_embed_mode": str(int(embeds))}
        plugin.InferenceSession(source, options_with(entries))
    else:
        compiler = onnxruntime.ModelCompiler(plugin.add_provider(), source, embeds)
        compiler.compile_to_file(str(tmp_path / "made/m_ctx.onnx"))
    source.unlink()
    moved = shutil.move(tmp_path / "made", tmp_path / "moved")
    assert len(list(moved.glob("*.kiln"))) == (0 if embeds else 2)
    capfd.readouterr()
    assert check(moved / "m_ctx.onnx", *ROWS, original=divided(), **NO_COMPILER).count("Kiln") == 2
    assert "nonexistent" not in capfd.readouterr().err


def test_writing_a_context_fails_if_compiling_does(tmp_path):
    entries = {"ep.context_enable": "1", "ep.context_file_path": str(tmp_path / "m_ctx.onnx")}
    with pytest.raises(Exception, match="cannot start /nonexistent/kiln"):
        check(whole(), options=options_with(entries), **NO_COMPILER)


def test_the_command_writes_a_fleet_with_whole_divided_and_untouched_models(tmp_path):
    untouched = parsed(f"(float[N, 37] x) => (float[N, 37] y) {{ {through_text('y', 'x')} }}")
    models = {"divided": divided(), "nested/whole": whole(), "untouched": untouched}
    (tmp_path / "in/nested").mkdir(parents=True)
    for name, model in models.items():
        model.metadata_props.add(key="labels", value=name)
        onnx.save(model, tmp_path / f"in/{name}.onnx")
    (tmp_path / "in/damaged.onnx").write_bytes(whole().SerializeToString()[:99])
    report = compile_models(tmp_path / "in", "--format=onnxruntime", "-o", tmp_path, "--check")
    results = {result["name"]: result for result in report["models"]}
    assert "damaged.onnx: the file is truncated" in results.pop("damaged")["error"]
    for name, parts in zip(models, (2, 1, 0), strict=True):
        context = results[name]["context_model"]
        assert context["path"] == str(tmp_path / f"{name}_ctx.onnx")
        assert len(context["parts"]) == parts
        placed = check(context["path"], *ROWS, original=models[name], **NO_COMPILER)
        assert placed.count("Kiln") == parts
        assert len(placed) == parts + len(context["left"])
        session = plugin.InferenceSession(context["path"])
        assert session.get_modelmeta().custom_metadata_map["labels"] == name
    assert [x["nodes"] for x in results["divided"]["context_model"]["parts"]] == [
        [[0, 1]],
        [[6, 8]],
    ]
    statuses = [results[name]["check"]["status"] for name in models]
    assert statuses == ["not checked", "passed", "not checked"]
    assert not list(tmp_path.rglob(".*"))


@pytest.mark.parametrize("columns", [300, 9_000_000])
def test_weights_that_stay_with_onnx_runtime_are_copied(columns, tmp_path):
    text = "(float[2, 2] x, string[N] s) => (float[2, 2] y, string[N, 2] z) { y = MatMul(x, x)"
    text += " i = Cast<to = 7>(s)  a = Gather(w, i)  z = Cast<to = 8>(a) }"
    model = parsed(text, w=floats(columns, 2))
    original = model.SerializeToString()
    path, _ = compiled(model, tmp_path, save_as_external_data=columns > 300, location="weights")
    for source in ("m.onnx", "weights"):
        (tmp_path / source).unlink(missing_ok=True)
    feed = {"x": floats(2, 2), "s": np.array(["0", str(columns - 1)])}
    assert sorted(check(path, feed, original=original)) == ["Cast", "Cast", "Gather", "Kiln"]
    assert len(list(path.parent.glob("*.data"))) == (columns > 300)


def test_fixed_dimensions_and_chosen_outputs(tmp_path):
    path, _ = compiled(divided(), tmp_path, "--dim=N=3", "--output=e")
    session = plugin.InferenceSession(path)
    ports = [(x.name, x.shape) for x in session.get_inputs() + session.get_outputs()]
    assert ports == [("x", [3, 37]), ("e", [3, 300])]
    a = floats(3, 37) @ floats(37, 300)
    (e,) = session.run(None, {"x": floats(3, 37)})
    np.testing.assert_allclose(e, a * floats(300) + a, atol=1e-4)


def test_a_new_build_replaces_the_bundles_of_the_old_one(tmp_path):
    path, _ = compiled(divided(), tmp_path)
    old = shutil.copy(path, tmp_path / "out/old.onnx")
    _, result = compiled(divided(seed=1), tmp_path)
    named = {part["bundle"] for part in result["context_model"]["parts"]}
    assert set(map(str, path.parent.glob("*.kiln"))) == named
    check(path, *ROWS, original=divided(seed=1))
    with pytest.raises(Exception, match=r"INVALID_GRAPH.*m_ctx\.\w{16}\.kiln: cannot open"):
        plugin.InferenceSession(old)


@pytest.mark.parametrize(
    ("output", "flags", "message"),
    [
        ("m.onnx", [], "would replace the model itself"),
        ("m.kiln", [], "names a bundle"),
        ("out", ["--state=auto"], "neither --state nor --overridable"),
    ],
)
def test_the_command_refuses(output, flags, message, tmp_path):
    onnx.save(whole(), tmp_path / "m.onnx")
    command = [KILN, "compile", "m.onnx", "--format=onnxruntime", "-o", output, *flags]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)
    assert done.returncode != 0 and message in done.stderr
    assert onnx.load(tmp_path / "m.onnx") == whole()


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("ep_cache_context", "../m.kiln", "outside the model's folder"),
        ("ep_cache_context", "/m.kiln", "outside the model's folder"),
        ("ep_cache_context", "other.kiln", "does not have the inputs and the outputs"),
        ("ep_cache_context", "damaged.kiln", "damaged"),
        ("ep_sdk_version", "2", "needs a newer Kiln"),
    ],
)
def test_a_bad_context_is_refused(name, value, message, tmp_path):
    path, result = compiled(whole(), tmp_path)
    compile_models(tmp_path / "m.onnx", "--output=y", "-o", path.with_name("other.kiln"))
    damaged = np.fromfile(result["bundle"], np.uint8)
    damaged[-2000] ^= 1
    damaged.tofile(path.with_name("damaged.kiln"))
    edit_context(path, name, value)
    with pytest.raises(Exception, match=message):
        plugin.InferenceSession(path)


def test_a_model_in_memory_needs_its_path(tmp_path):
    path, _ = compiled(whole(), tmp_path)
    with pytest.raises(Exception, match=r"set ep\.context_file_path"):
        plugin.InferenceSession(path.read_bytes())
    options = options_with({"ep.context_file_path": str(path)})
    assert check(path.read_bytes(), *ROWS, original=whole(), options=options) == ["Kiln"]


def test_with_trust_only_signed_bundles_load(tmp_path):
    path, result = compiled(whole(), tmp_path)
    subprocess.run([KILN, "keys", "signing", "release"], cwd=tmp_path, check=True)
    with pytest.raises(Exception, match="not signed"):
        plugin.InferenceSession(path, trust=tmp_path / "release.pub")
    sign = [KILN, "sign", result["bundle"], "--signing-key", tmp_path / "release.pem"]
    subprocess.run(sign, check=True)
    assert check(path, *ROWS, original=whole(), trust=tmp_path / "release.pub") == ["Kiln"]
