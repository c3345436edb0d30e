"""--weights gives the results of a new export, or an error that names the tensor."""

import json
import sys

import numpy as np
import onnx
import pytest
from tests.support.variants import (
    assert_runs_as,
    model_of,
    random_tensors,
    run_kiln,
    save_checkpoint,
)

from kiln_python import KilnError

NORM = ["weight", "bias", "running_mean", "running_var"]
SHAPES = {
    "embed.weight": (31, 12),
    "places.weight": (9, 12),
    "q.weight": (12, 12),
    "k.weight": (5, 12),
    "q.bias": (12,),
    "k.bias": (5,),
    "both.weight": (24, 17),
    "half.weight": (7, 12),
    "conv.weight": (6, 2, 3, 3),
    "conv.bias": (6,),
    **{f"norm.{part}": (6,) for part in NORM},
}
GRAPH = """g (int64[3] i, float[1, 2, 5, 5] image)
    => (float[3, 31] tied, float[3, 7] low, float[1, 6, 3, 3] c) {
  e = Gather("model.embed.weight", i)  x = Add(e, v0)  m = MatMul(x, v1)  qk = Add(m, v2)
  a = MatMul(qk, v3)  b = MatMul(qk, v4)  h = Mul(a, b)  tied = MatMul(h, v5)
  wide = Cast<to = 1>(v6)  low = MatMul(h, wide)  c = Conv(image, "conv.weight", v7) }"""


def parameters(seed):
    tensors = random_tensors(SHAPES, seed)
    return tensors | {"norm.running_var": np.abs(tensors["norm.running_var"]) / 50}


def export(p):
    """Renames, slices, joins, transposes, splits, ties, rounds and folds, as exporters do."""
    scale = p["norm.weight"] / np.sqrt(p["norm.running_var"] + np.float32(1e-3))
    weights = {
        "model.embed.weight": p["embed.weight"],
        "v0": p["places.weight"][:3],
        "v1": np.concatenate([p["q.weight"], p["k.weight"]]).T,
        "v2": np.concatenate([p["q.bias"], p["k.bias"]]),
        "v3": p["both.weight"][:12].T,
        "v4": p["both.weight"][12:].T,
        "v5": p["embed.weight"].T,
        "v6": p["half.weight"].T.astype(np.float16),
        "conv.weight": p["conv.weight"] * scale[:, None, None, None],
        "v7": (p["conv.bias"] - p["norm.running_mean"]) * scale + p["norm.bias"],
    }
    return model_of(GRAPH, weights)


def compile_with(folder, model, tuned, base=None, *flags):
    onnx.save(model, folder / "base.onnx")
    save_checkpoint(folder / "tuned.safetensors", tuned)
    if base is not None:
        flags = (*flags, "--base-weights", save_checkpoint(folder / "base.safetensors", base))
    run_kiln(folder, "compile", "base.onnx", "--weights=tuned.safetensors", "-o", "m.kiln", *flags)
    return folder / "m.kiln"


@pytest.fixture(scope="module")
def here(tmp_path_factory):
    return tmp_path_factory.mktemp("checkpoints")


def test_any_subset_of_the_tensors_may_change(here):
    base = parameters(0)
    generator = np.random.default_rng(0)
    subsets = [[name] for name in SHAPES] + [list(SHAPES)]
    subsets += [generator.choice(list(SHAPES), 4) for _ in range(6)]
    wanted = {}
    for seed, names in enumerate(subsets, 1):
        changes = {name: parameters(seed)[name] for name in names}
        save_checkpoint(here / f"all/{seed}.safetensors", base | changes if seed % 2 else changes)
        wanted[seed] = export(base | changes)
    onnx.save(export(base), here / "all.onnx")
    save_checkpoint(here / "original/model.safetensors", base)
    flags = ["--base-weights=original", "--weights=all/*", "--shared-weights=w", "--check"]
    assert f"{len(subsets)} passed" in run_kiln(here, "compile", "all.onnx", *flags)
    for seed, model in wanted.items():
        assert_runs_as(here / f"bundles/{seed}.kiln", model)


def test_a_checkpoint_is_the_same_however_it_is_saved(here):
    base, folder = parameters(0), here / "saved"
    bits = {name: (x.view(np.uint32) >> 16).astype(np.uint16) for name, x in parameters(1).items()}
    tuned = {name: (x.astype(np.uint32) << 16).view(np.float32) for name, x in bits.items()}
    save_checkpoint(
        folder / "runs/plain.safetensors", tuned | {"norm.num_batches_tracked": np.array(7)}
    )
    save_checkpoint(folder / "runs/bf16/model.safetensors", bits)
    save_checkpoint(
        folder / "runs/wrapped.safetensors", {f"net.{name}": x for name, x in tuned.items()}
    )
    for kind in ("indexed", "bare"):
        places = {
            name: f"model-0000{i % 2 + 1}-of-00002.safetensors" for i, name in enumerate(tuned)
        }
        for shard in set(places.values()):
            part = {name: tuned[name] for name in tuned if places[name] == shard}
            save_checkpoint(folder / "runs" / kind / shard, part)
    index = json.dumps({"weight_map": places}, indent=2).replace("\n", "\r\n")
    (folder / "runs/indexed/model.safetensors.index.json").write_text(index, encoding="utf-8-sig")
    onnx.save(export(base), folder / "base.onnx")
    save_checkpoint(folder / "base.safetensors", base)
    (folder / "fleet.toml").write_text(
        '[[model]]\npath = "base.onnx"\nbase_weights = "base.safetensors"\n'
        'weights = "runs/**/*.safetensors"\n'
    )
    run_kiln(here, "compile", folder / "fleet.toml", "-o", folder / "out")
    bundles = sorted((folder / "out/runs").iterdir())
    assert [path.stem for path in bundles] == ["bare", "bf16", "indexed", "plain", "wrapped"]
    assert len({path.read_bytes() for path in bundles}) == 1
    assert_runs_as(bundles[0], export(tuned))
    build = run_kiln(here, "submit", "-q", folder / "fleet.toml").strip()
    run_kiln(here, "wait", build, "-o", folder / "waited")
    assert (folder / "waited/runs/bare.kiln").read_bytes() == bundles[0].read_bytes()
    (folder / "runs/bare/model-00001-of-00002.safetensors").unlink()
    with pytest.raises(KilnError, match=r"bare/model-00001-of-00002\.safetensors: cannot open"):
        run_kiln(here, "compile", folder / "fleet.toml", "-o", folder / "out")


TWO = 'g (float[2, 12] x) => (float[2, 12] y) { h = MatMul(x, "a.weight")  y = MatMul(h, other) }'
SHARED = TWO.replace("other", '"a.weight"')
FOLDED = TWO.replace("MatMul(h, other)", "Add(h, other)")
A, B, NEW = random_tensors({"a": (12, 12), "b": (12, 12), "new": (12, 12)}).values()
ZEROS = np.zeros_like(A)
QUANTISED = TWO.replace("y = MatMul(h, other)", "w = Cast<to = 1>(other)  y = MatMul(h, w)")


def test_without_base_weights_names_decide(here):
    model = model_of(TWO, {"a.weight": A, "other": B})
    bundle = compile_with(here, model, {"a.weight": NEW, "other": B})
    assert_runs_as(bundle, model_of(TWO, {"a.weight": NEW, "other": B}))
    said = run_kiln(
        here,
        "check",
        "base.onnx",
        "--weights=tuned.safetensors",
        "--against=onnxruntime",
        f"--python={sys.executable}",
    )
    assert "without its new weights" in said


def test_names_decide_between_equal_parameters(here):
    model = model_of(TWO, {"a.weight": ZEROS, "other": ZEROS})
    bundle = compile_with(
        here, model, {"a.weight": NEW, "other": B}, {"a.weight": ZEROS, "other": ZEROS}
    )
    assert_runs_as(bundle, model_of(TWO, {"a.weight": NEW, "other": B}))


@pytest.mark.parametrize(
    ("graph", "weights", "base", "tuned", "message"),
    [
        (TWO, [A, B.T], None, {"b.weight": NEW}, '"b.weight".*--base-weights'),
        (TWO, [A, A.T], None, {"a.weight": NEW}, '"other" may be a copy'),
        (TWO, [A.T, B], None, {"a.weight": A + NEW / 10}, "its transpose"),
        (SHARED, [ZEROS], None, {"a.weight": NEW}, "merged other parameters"),
        (TWO, [A, B], None, {"a.weight": NEW[:5]}, '"a.weight".*name and shape'),
        (TWO, [A, B], {"b": B}, {"b": NEW[:5]}, r'"b": it is float32\[5, 12\]'),
        (TWO, [A, B * 3], {"b": B}, {"b": NEW}, '"b".*"other" seems to hold it'),
        (TWO, [A, B @ B], {"b": B}, {"b": NEW}, '"b": it has changed, and no weight'),
        (TWO, [A, A.T / 3], {"a": A}, {"a": NEW}, '"a".*"other" seems to hold it'),
        (QUANTISED, [A, np.int8(A.T * 99)], {"a": A}, {"a": NEW}, '"a".*quantised'),
        (TWO, [A, B @ A], {"a": A, "b": B}, {"a": NEW}, '"a": the base weights do not explain'),
        (TWO, [A, B], {"b": NEW}, {"b": NEW}, "check that the model was exported from them"),
        (FOLDED, [A, B[:2] @ A], None, {"a.weight": NEW}, 'computed the model.s "other" from it'),
        (TWO, [A, B], {"b": B, "c": B}, {"b": NEW}, 'from "b" or from "c"'),
        (TWO, [A, ZEROS], {"b": ZEROS}, {"b": NEW}, '"b".*too plain'),
        (TWO, [A, B + B.T], {"b": B + B.T}, {"b": NEW}, '"b".*too plain'),
        (SHARED, [ZEROS], {"a.weight": ZEROS, "b": ZEROS}, {"a.weight": NEW}, 'or from "b"'),
    ],
)
def test_a_tensor_without_a_certain_place_is_named(here, graph, weights, base, tuned, message):
    (here / "m.kiln").unlink(missing_ok=True)
    model = model_of(graph, dict(zip(["a.weight", "other"], weights, strict=False)), "pytorch")
    with pytest.raises(KilnError, match=rf"status 1.*tuned\.safetensors: cannot place .*{message}"):
        compile_with(here, model, tuned, base)
    assert not (here / "m.kiln").exists()


def test_an_unexplained_weight_may_be_a_table_or_be_declared_frozen(here):
    table = np.cos(np.outer(np.arange(2), np.ones(12)), dtype=np.float32)
    for other, flags in [(table, []), (B[:2], ["--frozen-weights=other"])]:
        model = model_of(FOLDED, {"a.weight": A, "other": other}, "pytorch")
        for base in (None, {"a.weight": A}):
            bundle = compile_with(here, model, {"a.weight": NEW}, base, *flags)
            assert_runs_as(bundle, model_of(FOLDED, {"a.weight": NEW, "other": other}))


def test_a_tensor_that_was_tied_in_the_base_may_get_a_value_of_its_own(here):
    model = model_of(TWO, {"a.weight": A, "other": A})
    for other in (A, B):
        tuned = {"a.weight": NEW, "other": other}
        assert_runs_as(compile_with(here, model, tuned, {"a.weight": A}), model_of(TWO, tuned))


def test_a_constant_that_is_compiled_in_cannot_change(here):
    model = model_of("g (float[2] x) => (float[2] y) { y = Pow(x, p) }", {"p": np.float32([2])})
    with pytest.raises(KilnError, match=r'"p".*compiled into the code'):
        compile_with(here, model, {"p": np.float32([3])})


def test_tensors_that_the_model_lacks_may_stay_as_they_are_or_be_declared_unused(here):
    model, base = model_of(TWO, {"a.weight": A, "other": B}), {"a": A, "b": B, "net.pool.w": NEW}
    wanted = model_of(TWO, {"a.weight": A, "other": -B})
    assert_runs_as(compile_with(here, model, base | {"b": -B}, base), wanted)
    tuned = {"b": -B, "net.pool.w": -NEW}
    assert_runs_as(compile_with(here, model, tuned, base, "--unused-weights=pool"), wanted)
