"""States through the Python package, against feeding the outputs back by hand."""

import copy
import subprocess
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import pytest

from kiln_python import KILN, kiln, offer_listings

RANDOM = np.random.default_rng(0)

# The look-up comes after the cache has grown, so a bad index fails a run that has written to it.
CACHE = """(float[batch, 2, new, 3] x, float[batch, 2, old, 3] past_key, int64[batch] pick)
    => (float[] y, float[] present_key) <int64[1] axis = {2}> {
    present_key = Concat<axis = 2>(past_key, x)
    sums = ReduceSum<keepdims = 0>(present_key, axis)
    y = Gather<axis = 2>(sums, pick) }"""
# Its cache is not only extended, so it is copied.
FADING = CACHE.replace(
    "present_key = Concat<axis = 2>(past_key,",
    "half = Neg(past_key) present_key = Concat<axis = 2>(half,",
)
RECURRENT = """(float[batch, 3] x, float[batch, 3] h, float[k] past_table)
    => (float[] y, float[] next, float[] present_table) {
    sum = Add(h, x)  next = Tanh(sum)  y = Neg(next)  present_table = Identity(past_table) }"""
GROUPED = """(float[batch, new, 48] x, float[batch, 1, old, size] past_key,
    float[batch, 1, old, size] past_value, int32[batch] last, int32 total, int64[1] pick)
    => (float[] y, float[] present_key, float[] present_value) {
    z, present_key, present_value = com.microsoft.GroupQueryAttention
        <num_heads = 1, kv_num_heads = 1>(x, , , past_key, past_value, last, total)
    y = Gather(z, pick) }"""


def model_of(text):
    opsets = '<ir_version: 10, opset_import: ["" : 21, "com.microsoft" : 1]> g '
    return onnx.parser.parse_model(opsets + text.replace("[] ", "[?] "))


@pytest.fixture
def load(tmp_path):
    def load(text, state="auto", **options):
        return kiln.load(kiln.compile(model_of(text), state=state, store=tmp_path, **options))

    return load


def step(count, batch=2):
    x = RANDOM.integers(-9, 9, (batch, 2, count, 3)).astype(np.float32)
    return {"x": x, "pick": np.zeros(batch, np.int64)}


@pytest.mark.parametrize("text", [CACHE, FADING], ids=["extended", "copied"])
@pytest.mark.parametrize("target", ["host", "cuda-sm_80"])
def test_a_cache_grows_and_is_truncated_copied_and_reset(text, target, load, tmp_path):
    offer_listings(tmp_path / "listings/model")
    session = load(text, target=target, flags=[f"--dump={tmp_path / 'listings'}"])
    by_hand = load(text, state=None)
    assert [port.name for port in session.get_inputs()] == ["x", "pick"]
    assert [port.name for port in session.get_outputs()] == ["y"]
    assert [port.name for port in session.get_states()] == ["past_key"]
    state, past = session.new_state(), np.zeros((2, 2, 0, 3), np.float32)
    for _ in range(60):
        action = RANDOM.choice(["run"] * 5 + ["truncate", "copy", "set", "reset"])
        if action == "run":
            feed = step(RANDOM.choice([0, 1, 1, 7, 300]))
            expected, past = by_hand.run(None, feed | {"past_key": past})
            np.testing.assert_array_equal(session.run(None, feed, state=state)[0], expected)
            np.testing.assert_array_equal(state.get("past_key"), past)
        elif action == "truncate":
            past = past[:, :, : RANDOM.integers(past.shape[2] + 1)]
            state.truncate(past.shape[2])
        elif action == "copy":
            old, state = state, copy.deepcopy(state)
            session.run(None, step(2), state=old)
        elif action == "set":
            state.set("past_key", past := step(5)["x"])
        else:
            state.reset()
            past = past[:, :, :0]
        assert state.length == past.shape[2]


@pytest.mark.parametrize("text", [CACHE, FADING], ids=["extended", "copied"])
def test_a_failure_leaves_the_state_as_it_was(text, load):
    session = load(text)
    state = session.new_state()
    with pytest.raises(kiln.KilnError, match="index 3 is out of range"):
        session.run(None, step(4, batch=1) | {"pick": np.array([3])}, state=state)
    session.run(None, first := step(4), state=state)
    for feed, message in [
        (step(900) | {"pick": np.array([0, 3])}, "index 3 is out of range"),
        (step(1, batch=3), r"'past_key' has the shape \[2, 2, 4, 3\], and this run needs \[3,"),
        (first | {"past_key": first["x"]}, "no input 'past_key'"),
    ]:
        with pytest.raises(kiln.KilnError, match=message):
            session.run(None, feed, state=state)
    for length in -1, 5, 2**64:
        with pytest.raises(kiln.KilnError, match=f"cannot be truncated to {length}"):
            state.truncate(length)
    with pytest.raises(kiln.KilnError, match=r"cannot be a float32\[2, 3, 1, 3\]"):
        state.set("past_key", np.zeros((2, 3, 1, 3), np.float32))
    np.testing.assert_array_equal(state.get("past_key"), first["x"])


def test_rows_that_a_failed_run_overwrote_come_back(load):
    session = load(GROUPED)
    state = session.new_state()

    def run(count, lengths, total, pick=0):
        x = RANDOM.standard_normal((2, count, 48), np.float32)
        last = np.array(lengths, np.int32) - 1
        feed = {"x": x, "last": last, "total": np.array(total, np.int32), "pick": np.array([pick])}
        session.run(None, feed, state=state)

    run(5, [5, 3], 5)
    before = state.get("past_value")
    with pytest.raises(kiln.KilnError, match="index 9 is out of range"):
        run(1, [6, 2], 6, pick=9)
    with pytest.raises(kiln.KilnError, match=r"GroupQueryAttention.*index 7 is out of range"):
        run(1, [2, 8], 6)
    np.testing.assert_array_equal(state.get("past_value"), before)


def test_a_recurrent_state_starts_at_zero_and_cannot_be_truncated(load):
    session = load(RECURRENT, {"h": "next", "past_table": "present_table"})
    state, h = session.new_state(), 0
    state.set("past_table", np.arange(4, dtype=np.float32))
    for x in RANDOM.standard_normal((4, 5, 3), np.float32):
        h = np.tanh(h + x)
        np.testing.assert_allclose(session.run(None, {"x": x}, state=state)[0], -h, atol=1e-6)
    np.testing.assert_array_equal(state.get("past_table"), range(4))
    with pytest.raises(kiln.KilnError, match="'h' does not grow"):
        state.truncate(0)


def test_threads_keep_their_own_states(load):
    session = load(CACHE)
    feeds = [step(3) for _ in range(4)]

    def run(feed):
        state = session.new_state()
        return [session.run(None, feed, state=state)[0] for _ in range(200)][-1]

    for feed, result in zip(feeds, ThreadPoolExecutor(4).map(run, feeds), strict=True):
        np.testing.assert_array_equal(result[..., 0], 200 * feed["x"].sum(2)[..., 0])


def test_a_state_goes_only_with_its_own_bundle(load):
    session, other, plain = load(CACHE), load(FADING), load(CACHE, state=None)
    with pytest.raises(kiln.KilnError, match="needs a state"):
        session.run(None, step(1))
    with pytest.raises(kiln.KilnError, match="another bundle"):
        session.run(None, step(1), state=other.new_state())
    with pytest.raises(kiln.KilnError, match="not compiled with --state"):
        plain.new_state()


@pytest.mark.parametrize(
    ("text", "state", "message"),
    [
        (CACHE.replace("past_", "old_"), "auto", r"finds no input past\*"),
        (CACHE, "past_key", "must be IN=OUT or auto"),
        (CACHE, {"pest": "y"}, '"pest", which is not an input'),
        (CACHE, {"x": "z"}, '"z", which is not an output'),
        (CACHE, {"pick": "y"}, 'cannot be the next run\'s "pick"'),
        (RECURRENT, {"h": "y", "x": "y"}, '"y" is in two states'),
    ],
)
def test_states_that_do_not_fit_are_refused(text, state, message, load):
    with pytest.raises(kiln.KilnError, match=message):
        load(text, state)


def test_the_command_checks_and_describes_a_bundle_with_states(tmp_path):
    onnx.save(model_of(CACHE), tmp_path / "m.onnx")
    (tmp_path / "fleet.toml").write_text('[[model]]\npath = "m.onnx"\nstate = ["auto"]\n')

    def kiln_command(*words):
        return subprocess.run([KILN, *words], cwd=tmp_path, check=True, stdout=-1, text=True).stdout

    kiln_command("compile", "fleet.toml", "--check", "--store=store", "-o", "out")
    described = kiln_command("inspect", next(tmp_path.glob("out/**/*.kiln")))
    assert "'past_key' (float32[batch, 2, old, 3]), extended in place to 'present_key'" in described
