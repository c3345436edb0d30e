"""The execution provider inside ONNX Runtime, against ONNX Runtime alone."""

import os
import random
import shutil
import socket
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from plugin_sessions import (
    VERSION,
    assert_close,
    check,
    divided,
    floats,
    options_with,
    parsed,
    plugin,
    through_text,
    whole,
)

from farm_processes import Farm, until
from kiln_python import KILN

sys.path.append(str(Path(__file__).parents[1] / "farm"))
from mock_caches import Server

pytestmark = pytest.mark.usefixtures("own_store")
ROWS = [{"x": floats(count, 37)} for count in (1, 513, 0, 7)]
ONLY_KILN = {"session.disable_cpu_ep_fallback": "1"}


@pytest.mark.parametrize("threads", [1, 2, 5])
def test_it_takes_a_whole_model_and_starts_no_thread(threads):
    assert check(whole(), *ROWS, options=options_with(threads=threads)) == ["Kiln"]
    session = plugin.InferenceSession(whole().SerializeToString(), options_with(threads=threads))
    before = set(os.listdir("/proc/self/task"))
    session.run(None, {"x": floats(5000, 37)})
    assert set(os.listdir("/proc/self/task")) <= before
    assert isinstance(session, onnxruntime.InferenceSession)
    assert session.get_providers() == [plugin.PROVIDER, "CPUExecutionProvider"]


def test_one_call_adds_it_to_session_options():
    options = plugin.add_provider(plugin.add_provider(options_with(ONLY_KILN)), jobs=1)
    for make in (onnxruntime.InferenceSession, plugin.InferenceSession):
        session = make(whole().SerializeToString(), options)
        plain = onnxruntime.InferenceSession(whole().SerializeToString())
        assert_close(session.run(None, ROWS[1]), plain.run(None, ROWS[1]))


def test_onnx_runtime_keeps_the_rest_and_the_log_says_so(capfd):
    assert check(divided(), *ROWS) == ["Kiln", "Cast", "Cast", "Mul", "Cast", "Cast", "Kiln"]
    assert "Kiln takes 3 of the 8 nodes" in capfd.readouterr().err


def test_maps_sequences_and_strings_stay_what_they_are():
    model = parsed(
        """(string[N, 2] s) => (seq(map(int64, float)) scores, seq(float) both, float[N, 2] y) {
        x = Cast<to = 1>(s)  a = MatMul(x, w)  y = Softmax(a)  both = SequenceConstruct(a, y)
        scores = ai.onnx.ml.ZipMap<classlabels_int64s = [7, 9]>(y) }""",
        w=floats(2, 2),
    )
    placed = check(model, {"s": np.array([["1", "2.5"], ["-3", "0"], ["4", "4"]])})
    assert sorted(placed) == ["Cast", "Kiln", "SequenceConstruct", "ZipMap"]


def test_an_initializer_that_is_an_input_can_still_be_overridden():
    model = parsed("(float[N, 3] x, float[3, 3] w) => (float[N, 3] y) { y = MatMul(x, w) }")
    model.graph.initializer.append(onnx.numpy_helper.from_array(floats(3, 3), "w"))
    feeds = {"x": floats(2, 3)}, {"x": floats(2, 3), "w": floats(3, 3, seed=1)}
    assert check(model, *feeds) == ["Kiln"]


def test_outputs_that_are_inputs_constants_or_each_other():
    text = "(float[2, 3] x, float[1] unused) => (float[2, 3] x, float[3, 3] w, float[2, 3] y,"
    text += " float[2, 3] z) { y = MatMul(x, w)  z = Identity(y)  dead = Neg(x) }"
    model = parsed(text, w=floats(3, 3))
    assert check(model, {"x": floats(2, 3), "unused": floats(1)}) == ["Kiln"]


def test_attributes_arrive_exactly():
    model = parsed("""(float[N] x) => (float[N] y, float[N] z, float[N] e) {
        s = Shape(x)  f = ConstantOfShape<value = float[1] {0.1}>(s)  y = Mul(x, f)
        z = ai.onnx.ml.Imputer<imputed_value_floats = [1e-37], replaced_value_float = 0.0>(x)
        e = ThresholdedRelu<alpha = 0.0>(x) }""")
    model.graph.node[3].attribute[1].f, model.graph.node[4].attribute[0].f = np.nan, -np.inf
    x = np.array([np.nan, 3, -3e38], np.float32)
    session = plugin.InferenceSession(model.SerializeToString(), options_with(ONLY_KILN))
    plain = onnxruntime.InferenceSession(model.SerializeToString())
    np.testing.assert_array_equal(session.run(None, {"x": x}), plain.run(None, {"x": x}))


BRANCHES = """(float[N, 9] x, bool[1] c) => (float[N, 9] y) { y = If(c) <
    then_branch = a () => (float[N, 9] p) { p = MatMul(x, w) },
    else_branch = b () => (float[N, 9] q) { %s r = MatMul(t, w)  q = Relu(r) }> }"""
CHOICES = [{"x": floats(4, 9), "c": np.array([choice])} for choice in (True, False)]


def test_it_takes_control_flow_whole_where_the_host_passes_captured_values(capfd):
    placed = check(parsed(BRANCHES % "t = Neg(x)", w=floats(9, 9)), *CHOICES)
    assert (placed == ["Kiln"]) == (VERSION >= (1, 27))
    assert ("only from version 1.27" in capfd.readouterr().err) == (VERSION < (1, 27))


def test_it_takes_parts_of_a_subgraph_that_has_an_unknown_operator():
    model = parsed(BRANCHES % "t = com.microsoft.Inverse(x)", w=floats(9, 9))
    branch = model.graph.node[0].attribute[1].g
    branch.value_info.append(onnx.helper.make_tensor_value_info("t", 1, [9, 9]))
    feeds = [{**feed, "x": floats(9, 9, seed=2)} for feed in CHOICES]
    assert sorted(check(model, *feeds)) == ["If", "Inverse", "Kiln", "MatMul"]


@pytest.mark.skipif(VERSION < (1, 24), reason="the host does not name a subgraph's node")
def test_it_takes_the_decoder_of_a_beam_search():
    decoder = """d (int32[B, S] input_ids, int32[B, S] position_ids, int32[B, T] attention_mask,
        float[2, B, 1, P, 8] past_0) => (float[B, S, 23] logits, float[2, B, 1, T, 8] present_0) {
        e = Gather(words, input_ids)  p = Gather(words, position_ids)  x = Add(e, p)
        axes = Constant<value = int64[2] {0, 2}>()  u = Unsqueeze(x, axes)
        kv = Concat<axis = 0>(u, u)  present_0 = Concat<axis = 3>(past_0, kv)
        outer = Constant<value = int64[2] {0, 3}>()
        seen = ReduceMean<keepdims = 0>(present_0, outer)
        h = Add(x, seen)  logits = MatMul(h, w) }"""
    model = parsed(
        f"""(int32[B, S] ids) => (int32[B, 1, 12] y)
        <int32[1] most = {{12}}, int32[1] one = {{1}}, int32[1] beams = {{3}},
         float[1] penalty = {{1}}> {{
        y = com.microsoft.BeamSearch<eos_token_id = 22, pad_token_id = 21, decoder = {decoder}>(
            ids, most, one, beams, one, penalty, penalty) }}"""
    )
    weights = {"words": floats(23, 8), "w": floats(8, 23)}
    decoder = model.graph.node[0].attribute[2].g
    decoder.initializer.extend(onnx.numpy_helper.from_array(x, n) for n, x in weights.items())
    placed = check(model, {"ids": np.array([[1, 5, 2], [7, 7, 3]], np.int32)})
    assert sorted(placed) == ["BeamSearch", "Kiln"]


def test_a_model_with_functions():
    model = onnx.parser.parse_model("""<ir_version: 10, opset_import: ["" : 21, "my" : 1]>
        g (float[N, N] x) => (float[N, N] y) { a = my.Square(x)  b = Tanh(a)  y = my.Square(b) }
        <domain: "my", opset_import: ["" : 21]> Square (p) => (q) { q = MatMul(p, p) }""")
    assert check(model, {"x": floats(5, 5)}) == ["Kiln"]


def random_model(seed):
    """Returns a graph whose values all have one shape, with a share of nodes that Kiln refuses."""
    choose, values, text = random.Random(seed), ["x"], ""
    for name in (f"v{i}" for i in range(choose.randint(8, 30))):
        a, b = choose.choice(values[-3:]), choose.choice(values)
        text += choose.choice(
            [
                through_text(name, a),
                f" {name}_m = MatMul({a}, w) {name} = Tanh({name}_m)",
                f" {name} = Add({a}, {b})",
                f" {name}_s = Shape({b}) {name}_f = Flatten<axis = 0>({a})"
                f" {name} = Reshape({name}_f, {name}_s)",
                f" {name}_q = SequenceConstruct({a}, {b}) {through_text(name + '_t', a)}"
                f" {name}_r = SequenceInsert({name}_q, {name}_t)"
                f" {name} = SequenceAt({name}_r, one)",
            ]
        )
        values.append(name)
    outputs = ", ".join(f"float[N, 6] {x}" for x in [*choose.sample(values[1:-1], 2), values[-1]])
    text = f"(float[N, 6] x) => ({outputs}) <int64 one = {{1}}> {{ {text} }}"
    return parsed(text, w=floats(6, 6) / 3)


def test_random_graphs_are_right_however_they_are_divided(tmp_path):
    feeds, parts = [{"x": floats(rows, 6)} for rows in (1, 13)], 0
    for seed in range(12):
        onnx.save(random_model(seed), tmp_path / f"{seed}.onnx")
        parts += check(random_model(seed), *feeds).count("Kiln")
    command = [KILN, "compile", tmp_path, "--format=onnxruntime", "-o", tmp_path / "out", "-q"]
    subprocess.run(command, check=True)
    for seed in range(12):
        compiled = tmp_path / f"out/{seed}_ctx.onnx"
        parts += check(compiled, *feeds, original=random_model(seed)).count("Kiln")
    assert parts > 24


def test_threads_share_a_session():
    session = plugin.InferenceSession(divided().SerializeToString(), options_with(threads=3))
    plain = onnxruntime.InferenceSession(divided().SerializeToString())
    feeds = [{"x": floats(rows, 37)} for rows in range(1, 200, 3)]
    with ThreadPoolExecutor(4) as callers:
        results = list(callers.map(lambda feed: session.run(None, feed), feeds))
    assert_close(results, [plain.run(None, feed) for feed in feeds])


def test_it_writes_into_bound_buffers_even_over_its_input():
    model = parsed("(float[N, N] x) => (float[N, N] y) { y = MatMul(x, x) }")
    session = plugin.InferenceSession(model.SerializeToString())
    x = floats(65, 65)
    expected = x @ x
    for y in (np.zeros_like(x), x):
        binding = session.io_binding()
        binding.bind_input("x", "cpu", 0, np.float32, x.shape, x.ctypes.data)
        binding.bind_output("y", "cpu", 0, np.float32, y.shape, y.ctypes.data)
        session.run_with_iobinding(binding)
        assert_close(y, expected)
    binding.bind_output("y", "cpu", 0, np.float32, (2, 2), y.ctypes.data)
    with pytest.raises(RuntimeError, match=r"(?i)shape"):
        session.run_with_iobinding(binding)


def test_a_bad_index_is_an_error_and_the_session_goes_on():
    model = parsed("(int64[N] i) => (float[N, 3] y) { y = Gather(w, i) }", w=floats(5, 3))
    session = plugin.InferenceSession(model.SerializeToString())
    with pytest.raises(Exception, match=r"INVALID_ARGUMENT.*the index 5 is out of range"):
        session.run(None, {"i": np.array([5])})
    assert_close(session.run(None, {"i": np.array([4])}), [floats(5, 3)[4:]])


def test_options_choose_the_store_and_the_farm(tmp_path):
    assert check(whole(), ROWS[0], store=tmp_path / "a store") == ["Kiln"]
    assert any((tmp_path / "a store").iterdir())
    with Farm(tmp_path) as farm:
        farm.start_coordinator()
        farm.start_worker("-j1")
        key = (tmp_path / "user.key").read_text()
        assert check(whole(), ROWS[0], farm=farm.endpoint, key=key) == ["Kiln"]
        until(lambda: farm.metrics()['kiln_jobs_started_total{kind="compile"}'] > 0)


@pytest.mark.skipif(VERSION < (1, 32), reason="the host may hold the lock that the mock needs")
def test_options_choose_a_remote_cache(tmp_path):
    subprocess.run([KILN, "keys", "signing", "ci"], cwd=tmp_path, check=True)
    with Server(socket.create_server(("127.0.0.1", 0)), lambda _: None, "http") as cache:
        threading.Thread(target=cache.serve_forever, daemon=True).start()
        writing = {"remote_write": True, "signing_key": tmp_path / "ci.pem"}
        check(whole(), ROWS[0], store=tmp_path / "a", remote_cache=cache.url, **writing)
        cache.requests.clear()
        reading = {"remote_trust": tmp_path / "ci.pub", "remote_header": "X-Team: vision"}
        placed = check(whole(), ROWS[0], store=tmp_path / "b", remote_cache=cache.url, **reading)
        cache.shutdown()
    assert placed == ["Kiln"]
    assert any(x.path in cache.objects and x.headers["X-Team"] == "vision" for x in cache.requests)


def test_an_unknown_option_is_an_error():
    with pytest.raises(Exception, match=r"no option 'stor'; it has .*store"):
        check(whole(), stor="x")


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"command": "/nonexistent/kiln"}, "cannot start /nonexistent/kiln"),
        ({"command": "false"}, "false ended without a message"),
        ({"target": "aarch64"}, "aarch64"),
        ({"precision": "fp7"}, "--precision"),
    ],
)
def test_if_kiln_fails_onnx_runtime_runs_the_model(options, cause, capfd, tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    assert "Kiln" not in check(whole(), *ROWS, **options)
    assert cause in capfd.readouterr().err
    assert list(tmp_path.glob("kiln-*")) == []


def test_it_finds_the_command_beside_itself(tmp_path):
    library = shutil.copy(plugin.library_path(), tmp_path)
    (tmp_path / "kiln").symlink_to(KILN)
    onnx.save(whole(), tmp_path / "model.onnx")
    script = """
import sys, onnxruntime as ort
ort.register_execution_provider_library("any name", sys.argv[1])
options = ort.SessionOptions()
options.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
options.add_provider_for_devices([x for x in ort.get_ep_devices() if x.ep_vendor == "Kiln"], {})
print(ort.InferenceSession(sys.argv[2], options, enable_fallback=0).get_providers()[0])"""
    environment = {name: x for name, x in os.environ.items() if name != "KILN_COMMAND"}
    command = [sys.executable, "-c", script, library, Path(tmp_path, "model.onnx")]
    assert subprocess.check_output(command, env=environment, text=True) == plugin.PROVIDER + "\n"
