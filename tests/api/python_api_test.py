"""The Python package, against NumPy, ONNX Runtime and ONNX's own test runner."""

import gc
import multiprocessing
import subprocess
import threading
import unittest
import warnings
from concurrent.futures import ThreadPoolExecutor

import ml_dtypes
import numpy as np
import onnx
import onnx.backend.test
import onnxruntime
import pytest

from farm_processes import Farm, until
from kiln_python import KILN, kiln, offer_listings

RANDOM = np.random.default_rng(0)
WEIGHTS = RANDOM.standard_normal((37, 19), np.float32)


def parsed(text):
    return onnx.parser.parse_model('<ir_version: 10, opset_import: ["" : 21]>' + text)


def layer():
    model = parsed(
        "g (float[batch, 37] x) => (float[batch, 19] y, int64[batch] best)"
        "{ y = MatMul(x, w)  best = ArgMax<axis = 1, keepdims = 0>(y) }"
    )
    model.graph.initializer.append(onnx.numpy_helper.from_array(WEIGHTS, "w"))
    return model


def rows(count):
    return RANDOM.standard_normal((count, 37), np.float32)


def assert_layer(outputs, x):
    np.testing.assert_allclose(outputs[0], np.asarray(x, np.float64) @ WEIGHTS, atol=2e-5)


class OnlyDlpack:
    def __init__(self, array):
        self.__dlpack__ = array.__dlpack__
        self.__dlpack_device__ = array.__dlpack_device__


@pytest.fixture(scope="module", autouse=True)
def store(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="module")
def session():
    return kiln.load(kiln.compile(layer()), threads=2)


def test_it_is_shaped_like_onnx_runtime(session):
    peer = onnxruntime.InferenceSession(layer().SerializeToString())

    def ports(each):
        return [(x.name, x.type, x.shape) for x in [*each.get_inputs(), *each.get_outputs()]]

    assert ports(session) == ports(peer)
    for names in (None, [], ["best"], ["best", "y"]):
        for feed in ({"x": rows(1)}, {"x": rows(33)}, {"x": rows(2).tolist()}):
            for ours, theirs in zip(session.run(names, feed), peer.run(names, feed), strict=True):
                np.testing.assert_allclose(ours, theirs, atol=2e-5, strict=True)
    assert session.run(None, {"x": rows(0)})[0].shape == (0, 19)


def test_a_path_and_a_proto_give_one_bundle(tmp_path):
    model = layer()
    path = tmp_path / "-a 'b' [c]*.onnx"
    onnx.save(model, path)
    bundle = kiln.compile(path, tmp_path / "é.kiln", dims={"batch": 3}, outputs=["y"])
    unnamed = kiln.compile(model, shapes={"x": [3, 37]}, outputs=["y"])
    assert model == layer()
    assert unnamed.report["kernels"]["compiled"] == 0
    sessions = [kiln.load(bundle), kiln.load(unnamed)]
    assert [port.shape for port in sessions[0].get_outputs()] == [[3, 19]]
    temporary = unnamed.path
    del bundle, unnamed
    assert (tmp_path / "é.kiln").exists() and not temporary.parent.exists()
    x = rows(3)
    for each in sessions:
        assert_layer(each.run(None, {"x": x}), x)


def test_it_compiles_on_a_farm(tmp_path):
    with Farm(tmp_path) as farm:
        farm.start_coordinator()
        with pytest.raises(kiln.KilnError, match="the time is up"):
            kiln.compile(layer(), farm=farm.endpoint, key=tmp_path / "user.key", timeout=0.2)
        farm.start_worker("-j1")
        remote = kiln.compile(layer(), farm=farm.endpoint, key=tmp_path / "user.key")
        until(lambda: farm.metrics()['kiln_jobs_started_total{kind="compile"}'] > 0)
    local = kiln.compile(layer())
    assert remote.path.read_bytes() == local.path.read_bytes()


@pytest.mark.parametrize("wrap", [np.asarray, OnlyDlpack])
def test_any_layout_gives_the_same(session, wrap):
    x = rows(6)
    unaligned = np.zeros(x.nbytes + 1, np.uint8)[1:].view(np.float32).reshape(x.shape)
    unaligned[:] = x
    views = [x, np.asfortranarray(x), x[::-2], x[:, ::-1], x[3:], unaligned]
    if wrap is np.asarray:
        views += [x.astype(">f4"), np.broadcast_to(x[0], (4, 37))]
    for view in views:
        assert_layer(session.run(None, {"x": wrap(view)}), view)


@pytest.mark.parametrize("number", [1, 2, 3, 4, 5, 6, 7, 9, 10, 11, 12, 13, 16])
def test_every_type_passes_through(number):
    name = onnx.TensorProto.DataType.Name(number).lower()
    dtype = onnx.helper.tensor_dtype_to_np_dtype(number)
    text = "g (@[2, n] x, @ s) => (@[n, 2] y, @ t) { y = Transpose(x)  t = Identity(s) }"
    model = kiln.load(kiln.compile(parsed(text.replace("@", name))))
    x = RANDOM.integers(0, 100, (2, 3)).astype(dtype)
    for given in (x, x if dtype == ml_dtypes.bfloat16 else OnlyDlpack(x)):
        y, t = model.run(None, {"x": given, "s": x[1, 1]})
        assert (y.dtype, t.shape) == (dtype, ())
        assert (y == x.T).all() and t == x[1, 1]


def test_nothing_large_is_copied_and_outputs_are_the_callers(monkeypatch):
    library, seen = kiln.runtime._library, []
    run = library.session_run

    def watched(handle, inputs, count, outputs):
        status = run(handle, inputs, count, outputs)
        seen.append((inputs[0].data, outputs._obj[0].data))
        return status

    monkeypatch.setattr(library, "session_run", watched)
    inputs = [rows(500) for _ in range(4)]
    own = kiln.load(kiln.compile(layer()))
    kept = [own.run(["y"], {"x": OnlyDlpack(x) if i % 2 else x}) for i, x in enumerate(inputs)]
    del own
    gc.collect()
    for x, outputs, addresses in zip(inputs, kept, seen, strict=True):
        assert addresses == (x.ctypes.data, np.from_dlpack(outputs[0]).ctypes.data)
        assert_layer(outputs, x)
        outputs[0][:] = 0


def test_a_small_input_is_read_afresh_and_a_small_output_stays(session):
    x, given, kept = rows(5), [], []
    for _ in range(3):
        x[:] = rows(5)
        given.append(x.copy())
        kept.append(session.run(None, {"x": x}))
    for outputs, each in zip(kept, given, strict=True):
        assert_layer(outputs, each)


def test_threads_share_a_session(session):
    inputs = [rows(1 + i % 50) for i in range(400)]
    with ThreadPoolExecutor(6) as pool:
        results = list(pool.map(lambda x: session.run(None, {"x": x}), inputs))
    for outputs, x in zip(results, inputs, strict=True):
        assert_layer(outputs, x)


def test_python_goes_on_during_a_run():
    """The model loops until another thread changes its large input, which is read in place."""
    waiting = parsed(
        """g (int64[9000] flags) => (int64 turns)
        <int64 zero = {0}, int64 one = {1}, int64 most = {200000000}, bool go = {1}> {
          turns = Loop(most, go, zero) <body = b (int64 i, bool c, int64 n) => (bool on, int64 m) {
            m = Add(n, one)
            at = Min(i, one)
            flag = Gather(flags, at)
            on = Equal(flag, zero)
          }>
        }"""
    )
    model, flags = kiln.load(kiln.compile(waiting), threads=1), np.zeros(9000, np.int64)
    threading.Timer(0.2, flags.fill, [1]).start()
    assert 1 < model.run(None, {"flags": flags})[0] < 200_000_000


def test_a_forked_child_can_run(session):
    x = rows(200)
    session.run(None, {"x": x})
    child = multiprocessing.get_context("fork").Process(
        target=lambda: assert_layer(session.run(None, {"x": x}), x)
    )
    child.start()
    child.join()
    assert child.exitcode == 0


def test_outputs_stay_on_an_emulated_gpu_and_come_back_as_inputs(tmp_path):
    model = parsed("g (float[n] x) => (float[n] y) { y = Add(x, x) }")
    bundle = kiln.compile(model, target="cuda-sm_90", flags=[f"--dump={tmp_path}"])
    offer_listings(tmp_path / "model")
    doubling = kiln.load(bundle)
    steps = [doubling.run_on_gpu(None, {"x": [1, 2, 3]})[0]]
    for _ in range(3):
        steps += doubling.run_on_gpu(None, {"x": steps[-1]})
    assert (steps[0].shape, steps[0].__dlpack_device__()) == ((3,), (2, 0))
    results = [doubling.run(None, {"x": step})[0] for step in steps]
    assert [y.tolist() for y in results] == [[k, 2 * k, 3 * k] for k in (4, 8, 16, 32)]
    with pytest.raises(kiln.KilnError, match="'x' is on GPU 0, and the bundle runs on a CPU"):
        kiln.load(kiln.compile(model)).run(None, {"x": steps[0]})


def test_only_a_trusted_bundle_loads(tmp_path):
    bundle = kiln.compile(layer(), tmp_path / "m.kiln")
    subprocess.run([KILN, "keys", "signing", "release"], cwd=tmp_path, check=True)
    for trust in ([tmp_path / "release.pub"], []):
        with pytest.raises(kiln.KilnError):
            kiln.load(bundle, trust=trust)
    subprocess.run([KILN, "sign", bundle, "--signing-key=release.pem"], cwd=tmp_path, check=True)
    x = rows(2)
    assert_layer(kiln.load(bundle, trust=tmp_path / "release.pub").run(None, {"x": x}), x)


@pytest.mark.parametrize(
    ("names", "feed", "message"),
    [
        (None, {}, r"input 'x' \(float32\[batch, 37\]\) is missing"),
        (None, {"z": rows(1)}, "there is no input 'z'"),
        (None, {"x": rows(1).astype(float)}, "'x' must be float32, not float64"),
        (None, {"x": rows(1).astype(complex)}, "'x' has the type complex128"),
        (None, {"x": rows(1).T}, r"'x' must have the shape \[batch, 37\]"),
        (None, {"x": [[1], [1, 2]]}, "input 'x': "),
        (None, {"x": None}, "input 'x': "),
        (["q"], {"x": rows(1)}, "there is no output 'q'; the outputs are y, best"),
    ],
)
def test_a_wrong_run_is_refused_by_name(session, names, feed, message):
    with pytest.raises(kiln.KilnError, match=message):
        session.run(names, feed)


def test_a_list_is_never_cut_to_fit():
    model = kiln.load(kiln.compile(parsed("g (int8[n] x) => (int8[n] y) { y = Neg(x) }")))
    assert model.run(None, {"x": [1, 127]})[0].tolist() == [-1, -127]
    for values in ([1.5], [128]):
        with pytest.raises(kiln.KilnError, match="do not fit int8"):
            model.run(None, {"x": values})


def test_a_wrong_compile_is_refused_by_name(tmp_path):
    with pytest.raises(kiln.KilnError, match="StringNormalizer"):
        kiln.compile(parsed("g (float[2, 2] x) => (float y) { y = StringNormalizer(x) }"))
    with pytest.raises(kiln.KilnError, match=r"none\.onnx"):
        kiln.compile(tmp_path / "none.onnx")
    with pytest.raises(kiln.KilnError, match="z80"):
        kiln.compile(layer(), target="z80")
    with pytest.raises(kiln.KilnError, match="bach"):
        kiln.compile(layer(), dims={"bach": 1})
    with pytest.raises(kiln.KilnError, match=r"none\.kiln"):
        kiln.load(tmp_path / "none.kiln")
    onnx.save(layer(), tmp_path / "m.onnx", save_as_external_data=True)
    with pytest.raises(kiln.KilnError, match="'w' has external data"):
        kiln.compile(onnx.load(tmp_path / "m.onnx", load_external_data=False))


def test_the_backend_passes_onnxs_own_runner():
    from kiln import backend

    with warnings.catch_warnings(action="ignore"):
        runner = onnx.backend.test.BackendTest(backend, __name__)
    runner.include(
        r"test_(add_bcast|basic_conv_with_padding|if|softmax_axis_1|single_relu_model)_cpu"
    )
    result = unittest.TestResult()
    runner.test_suite.run(result)
    assert result.errors + result.failures == []
    assert result.testsRun - len(result.skipped) == 5

    x = rows(2)
    assert_layer([backend.run_model(layer(), x)["y"]], x)
    node = onnx.helper.make_node("ReduceSum", ["x", "axes"], ["y"], keepdims=0)
    np.testing.assert_allclose(backend.run_node(node, [x, np.array([1])])[0], x.sum(1), atol=1e-5)


def test_it_loads_bytes_and_shares_a_pool():
    bundle = kiln.compile(layer())
    data = bundle.path.read_bytes()
    pool = kiln.Pool(2)
    sources = (data, bytearray(data), memoryview(data), bytes(bundle.path))
    sessions = [kiln.load(source, threads=pool) for source in sources]
    del pool
    x = rows(4001)
    with ThreadPoolExecutor(3) as callers:
        for outputs in callers.map(lambda each: each.run(None, {"x": x}), sessions * 3):
            assert_layer(outputs, x)
    assert sessions[0].get_providers() == ["KilnExecutionProvider"]
    for wrong in (data[:-1], layer().SerializeToString()):
        with pytest.raises(kiln.KilnError, match="bundle"):
            kiln.load(wrong)


@pytest.mark.parametrize("count", [0, 3, 4001])
def test_a_run_fills_the_callers_arrays(session, count):
    x, y = rows(count), np.zeros((count, 19), np.float32)
    outputs = session.run(None, {"x": x}, out={"y": y})
    assert outputs[0] is y
    session.run(None, {"x": rows(count)})
    assert_layer(outputs, x)
    np.testing.assert_array_equal(outputs[1], y.argmax(1))
    with pytest.raises(kiln.KilnError, match=r"'y' is float32\[5, 19\], and its array is float32"):
        session.run(None, {"x": rows(5)}, out={"y": y})


@pytest.mark.parametrize("kind", [kiln.RunOptions, onnxruntime.RunOptions])
def test_another_thread_terminates_a_run(kind):
    endless = parsed("""g (float x) => (float y) <float zero = {0}> {
        go = Less(x, zero)
        y = Loop(, go, x) <body = b (int64 i, bool c, float v) => (bool d, float w) {
            w = Identity(v)  d = Less(v, zero) }> }""")
    session, options = kiln.load(kiln.compile(endless)), kind()
    assert session.run(None, {"x": np.float32(2)}, options) == [2]
    threading.Timer(0.05, setattr, (options, "terminate", True)).start()
    with pytest.raises(kiln.KilnError, match="cancelled"):
        session.run(None, {"x": np.float32(-1)}, options)
    assert session.run(None, {"x": np.float32(3)}, run_options=None) == [3]
