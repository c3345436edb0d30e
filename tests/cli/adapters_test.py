"""Adapters, merged and in slots, against models whose weights NumPy has changed.

tests/integrations/peft_test.py compares with PEFT itself.
"""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import pytest
from tests.support.variants import (
    assert_runs_as,
    feed_for,
    model_of,
    random_tensors,
    run_kiln,
    save_adapter,
    save_checkpoint,
)

from kiln_python import KilnError, kiln, offer_listings

BASE = random_tensors(
    {
        "embed.weight": (9, 32),
        "block.0.q.weight": (32, 32),
        "block.0.k.weight": (11, 32),
        "head.weight": (5, 43),
        "head.bias": (5,),
    }
)
# The module q runs twice.
GRAPH = """g (int64[n] i) => (float[n, 5] y) {
  e = Gather("embed.weight", i)
  ["/block/block.0/q/MatMul"] first = MatMul(e, v0)  t = Tanh(first)
  ["/block/block.0/q_1/MatMul"] q = MatMul(t, v0)
  ["/block/block.0/k/MatMul"] k = MatMul(t, v1)
  qk = Concat<axis = 1>(q, k)  y = Gemm<transB = 1>(qk, "head.weight", "head.bias") }"""
JOINED = """g (int64[n] i) => (float[n, 5] y) {
  e = Gather("embed.weight", i)  qk = MatMul(e, v0)
  y = Gemm<transB = 1>(qk, "head.weight", "head.bias") }"""
Q, K = "block.0.q", "block.0.k"


def export(p, graph=GRAPH):
    named = {name: p[name] for name in ("embed.weight", "head.weight", "head.bias")}
    q, k = p[f"{Q}.weight"], p[f"{K}.weight"]
    hidden = {"v0": q.T, "v1": k.T} if graph == GRAPH else {"v0": np.concatenate([q, k]).T}
    return model_of(graph, named | hidden)


def adapt(folder, ranks, saved=(), base=BASE, **settings):
    """Saves an adapter, and returns the parameters that merging it gives."""
    seed = sum(folder.name.encode())
    tensors = random_tensors({name: base[name].shape for name in saved}, seed)
    merged = base | tensors
    for module, rank in ranks.items():
        is_table = module == "embed"
        weight = base[f"{module}.weight"].T if is_table else base[f"{module}.weight"]
        shapes = {"down": (rank, weight.shape[1]), "up": (len(weight), rank), "m": (len(weight),)}
        down, up, magnitude = random_tensors(shapes, seed + len(tensors)).values()
        ending = "lora_embedding_{}" if is_table else "lora_{}.weight"
        tensors |= {f"{module}.{ending.format('A')}": down, f"{module}.{ending.format('B')}": up}
        alpha = settings.get("alpha_pattern", {}).get(module[-1], 8)
        weight = weight + up @ down * alpha / rank ** (0.5 if settings.get("use_rslora") else 1)
        if settings.get("use_dora"):
            tensors[f"{module}.lora_magnitude_vector"] = magnitude
            weight *= (magnitude / np.linalg.norm(weight, axis=1))[:, None]
        merged[f"{module}.weight"] = weight.T if is_table else weight
    save_adapter(folder, tensors, **settings)
    return merged


@pytest.fixture(scope="module")
def here(tmp_path_factory):
    folder = tmp_path_factory.mktemp("adapters")
    onnx.save(export(BASE), folder / "base.onnx")
    onnx.save(export(BASE, JOINED), folder / "joined.onnx")
    old = export(BASE, JOINED)
    old.opset_import[0].version = 13
    onnx.save(old, folder / "old.onnx")
    save_checkpoint(folder / "base.safetensors", BASE)
    return folder


@pytest.fixture(scope="module")
def adapted(here):
    return {
        "one": adapt(here / "lora/one", {Q: 3, K: 1}, alpha_pattern={"k": 2}),
        "table": adapt(here / "lora/table", {"embed": 2, "head": 4}, use_rslora=True),
        "head": adapt(here / "lora/head", {Q: 5}, ["head.weight", "head.bias"]),
    }


BY_VALUE = ["--base-weights=base.safetensors"]
CASES = [
    ("base.onnx", GRAPH, []),
    ("base.onnx", GRAPH, BY_VALUE),
    ("joined.onnx", JOINED, BY_VALUE),
    ("old.onnx", JOINED, BY_VALUE),
]


@pytest.mark.parametrize(("model", "graph", "flags"), CASES, ids=["name", "value", "joined", "old"])
def test_merged_adapters(here, adapted, model, graph, flags):
    wanted = adapted | {"dora": adapt(here / "more/dora", {Q: 2, "embed": 3}, use_dora=True)}
    run_kiln(here, "compile", model, "--adapter=lora/*", "--adapter=more/dora/", *flags)
    for name, parameters in wanted.items():
        assert_runs_as(next((here / "bundles").glob(f"*/{name}.kiln")), export(parameters, graph))


@pytest.mark.parametrize(("model", "graph", "flags"), CASES, ids=["name", "value", "joined", "old"])
def test_each_run_chooses_its_adapter(here, adapted, model, graph, flags):
    slots = ["--adapter=lora/*", "--adapter-slots", "--adapter-rank=6", "--check"]
    assert "1 passed" in run_kiln(here, "compile", model, *slots, *flags, "-o", "slots.kiln")
    session = kiln.load(here / "slots.kiln", threads=1)
    assert [
        port.name for port in session.get_inputs() + session.get_overridable_initializers()
    ] == ["i"]
    cases = [(session.load_adapter(here / "lora" / name), each) for name, each in adapted.items()]
    later = adapt(here / "later", {K: 6})
    cases += [(None, BASE), (session.load_adapter(here / "later"), later)]
    with ThreadPoolExecutor(3) as pool:
        runs = [
            pool.submit(assert_runs_as, session, export(p, graph), adapter=a) for a, p in cases * 4
        ]
    for run in runs:
        run.result()


def test_slots_on_the_command_line_and_on_a_gpu(here, adapted):
    slots = ["base.onnx", "--adapter=lora/head", "--adapter-slots"]
    run_kiln(here, "compile", *slots, "--target=cuda-sm_80", "--dump=dump", "-o", "gpu.kiln")
    offer_listings(here / "dump/base")
    session = kiln.load(here / "gpu.kiln")
    adapter = session.load_adapter(here / "lora/head")
    for _ in range(3):
        assert_runs_as(session, export(adapted["head"]), adapter=adapter)
        assert_runs_as(session, export(BASE))
    run_kiln(here, "compile", *slots, "-o", "cpu.kiln")
    assert f"adapter   {Q}, up to rank 5" in run_kiln(here, "inspect", "cpu.kiln")
    np.save(here / "i.npy", feed_for(session)["i"])
    run_kiln(here, "run", "cpu.kiln", "--adapter=lora/head", "--input=i=i.npy", "--output-dir=.")
    wanted = session.run(None, feed_for(session), adapter=adapter)[0]
    np.testing.assert_allclose(np.load(here / "output_0.npy"), wanted, atol=1e-4)
    with pytest.raises(KilnError, match="opened for another bundle"):
        kiln.load(here / "cpu.kiln").run(None, feed_for(session), adapter=adapter)


def test_a_4_bit_base_takes_slots_and_no_merge(here):
    exact = random_tensors({"w.weight": (24, 64)})
    blocks = exact["w.weight"].reshape(24, 2, 32)
    scales = np.abs(blocks).max(2) / 7 * np.float32([1, -1])
    codes = np.round(blocks / scales[..., None])
    nibbles = (codes + 8).astype(np.uint8)
    weights = {"b": nibbles[..., ::2] | nibbles[..., 1::2] << 4, "s": scales}
    packed = "com.microsoft.MatMulNBits<K = 64, N = 24, bits = 4, block_size = 32>(x, b, s)"
    graph = "g (float[n, 64] x) => (float[n, 24] y) {{ y = {} }}"
    onnx.save(model_of(graph.format(packed), weights), here / "q4.onnx")
    rounded = {"w.weight": (codes * scales[..., None]).reshape(24, 64)}
    merged = adapt(here / "q4", {"w": 4}, base=rounded)
    flags = ["q4.onnx", "--adapter=q4", "-o", "q4.kiln"]
    flags += ["--base-weights", save_checkpoint(here / "exact.safetensors", exact)]
    with pytest.raises(KilnError, match=r'"w": its weight is quantised.*--adapter-slots'):
        run_kiln(here, "compile", *flags)
    run_kiln(here, "compile", *flags, "--adapter-slots")
    session = kiln.load(here / "q4.kiln")
    wanted = model_of(graph.format("MatMul(x, m)"), {"m": merged["w.weight"].T})
    assert_runs_as(session, wanted, adapter=session.load_adapter(here / "q4"))


def test_a_tied_weight_takes_no_merge(here):
    graph = """g (int64[n] i) => (float[n, 9] y) {
      e = Gather("embed.weight", i)  y = Gemm<transB = 1>(e, "embed.weight") }"""
    onnx.save(model_of(graph, {"embed.weight": BASE["embed.weight"]}), here / "tied.onnx")
    adapt(here / "tied", {"embed": 2})
    with pytest.raises(KilnError, match=r'"embed".*has another use'):
        run_kiln(here, "compile", "tied.onnx", "--adapter=tied")


@pytest.mark.parametrize(
    ("ranks", "settings", "message"),
    [
        ({K: 4}, {}, f"no slot for '{K}'"),
        ({Q: 6}, {}, f"'{Q}': it has the rank 6, and its slot has 5"),
        ({Q: 2}, {"use_dora": True}, "DoRA can be merged"),
        ({Q: 2}, {"peft_type": "IA3"}, r"adapter_config\.json: only LoRA"),
        ({Q: 2}, {"init_lora_weights": "pissa"}, 'init_lora_weights = "pissa" is not supported'),
        ({Q: 2}, {"alora_invocation_tokens": [1]}, "alora_invocation_tokens is not supported"),
        ({Q: 2}, {"lora_alpha": "8"}, r"adapter_config\.json: its JSON"),
    ],
)
def test_an_adapter_that_does_not_fit_is_refused(here, adapted, ranks, settings, message):
    run_kiln(here, "compile", "base.onnx", "--adapter=lora/head", "--adapter-slots", "-o", "s.kiln")
    adapt(here / "unfit", ranks, **settings)
    with pytest.raises(KilnError, match=message):
        kiln.load(here / "s.kiln").load_adapter(here / "unfit")


def test_a_layer_that_cannot_be_found_is_named(here, adapted):
    for flags in ([], ["--adapter-slots"]):
        with pytest.raises(KilnError, match=rf'cannot place "{K}".*--base-weights'):
            run_kiln(here, "compile", "joined.onnx", "--adapter=lora/one", *flags)
