"""Graphs in the forms that tools write them, and what a model carries beside its operators."""

import json
import subprocess

import numpy as np
import onnx
import onnxruntime
import pytest

from kiln_python import KILN, KilnError, kiln, relative_error

RANDOM = np.random.default_rng(0)
HEADER = '<ir_version: 10, opset_import: ["" : 21, "ai.onnx.ml" : 3, "own" : 1]>'


def parsed(text):
    return onnx.parser.parse_model(HEADER + text)


def normal(*shape):
    return RANDOM.standard_normal(shape, np.float32)


@pytest.fixture
def compiled(tmp_path):
    return lambda model, **options: kiln.compile(model, store=tmp_path / "store", **options)


# Each has a graph, and the inputs that it is run on.
FORMS = {
    "a function's default attribute": (
        """g (float[4] x) => (float[4] y) { a = own.Leak(x)  y = own.Leak <slope = 0.25> (a) }
        <domain: "own", opset_import: ["" : 21]>
        Leak <slope: float = 0.5> (x) => (y) { y = LeakyRelu <alpha: float = @slope> (x) }""",
        [{"x": -abs(normal(4))}],
    ),
    "unsorted nodes": (
        "g (float[3] x) => (float[3] y) { y = Add(b, a)  b = Exp(a)  a = Neg(x) }",
        [{"x": normal(3)}],
    ),
    "a rank that depends on a size": (
        "g (float[n, m] x) => (float[] y) { y = Squeeze(x) }",
        [{"x": normal(*shape)} for shape in [(1, 1), (1, 4), (3, 1), (2, 5)]],
    ),
    "one name for two sizes": (
        "g (float[n] a, float[n] b) => (float[?] y) { y = Concat <axis = 0> (a, b) }",
        [{"a": normal(2), "b": normal(5)}, {"a": normal(3), "b": normal(0)}],
    ),
    "a sequence that grows in a loop": (
        """g (float[2] x, int64 count) => (float[?, 2] y) {
            empty = SequenceEmpty <dtype = 1> ()
            all = Loop(count, , empty) <body = turn (int64 i, bool go, seq(float[2]) list)
                                                => (bool on, seq(float[2]) longer) {
                on = Identity(go)  factor = Cast <to = 1> (i)  part = Mul(x, factor)
                longer = SequenceInsert(list, part) }>
            y = ConcatFromSequence <axis = 0, new_axis = 1> (all) }""",
        [{"x": normal(2), "count": np.array(count)} for count in (1, 6)],
    ),
    "16-bit floats that overflow between nodes": (
        """g (float16[2, 8] x) => (float16[2, 8] y) {
            squares = Mul(x, x)  mean = ReduceMean(squares)
            root = Sqrt(mean)  y = Div(x, root) }""",
        [{"x": (normal(2, 8) * 900).astype(np.float16)}],
    ),
    "a power of large integers": (
        "g (int64[2] x, int64[2] p) => (int64[2] y) { y = Pow(x, p) }",
        [{"x": np.array([2**27 + 1, -3]), "p": np.array([2, 5])}],
    ),
}


@pytest.mark.parametrize("form", FORMS)
def test_matches_onnx_runtime(form, compiled):
    text, runs = FORMS[form]
    session = kiln.load(compiled(parsed(text)))
    peer = onnxruntime.InferenceSession(parsed(text).SerializeToString())
    for inputs in runs:
        (expected,), (actual,) = peer.run(None, inputs), session.run(None, inputs)
        tolerance = {"float16": 2e-3, "float32": 1e-6}.get(expected.dtype.name, 0)
        assert relative_error(expected, actual) <= tolerance


def test_an_invalid_branch_fails_only_the_runs_that_take_it(compiled):
    model = parsed(
        """g (float[2, 3] x, bool bad) => (float[?, ?] y) {
            y = If(bad) <then_branch = a () => (float[?, ?] p) { [square] p = MatMul(x, x) },
                         else_branch = b () => (float[?, ?] n) { n = Neg(x) }> }"""
    )
    session, x = kiln.load(compiled(model)), normal(2, 3)
    with pytest.raises(KilnError, match='MatMul "square"'):
        session.run(None, {"x": x, "bad": np.array(True)})
    np.testing.assert_array_equal(session.run(None, {"x": x, "bad": np.array(False)})[0], -x)


def test_an_overridable_initializer_is_an_optional_input(compiled):
    model = parsed("g (float[2] x) => (float[2] y) <float[2] gain = {2, 3}> { y = Mul(x, gain) }")
    session, x, gain = kiln.load(compiled(model, overridable=["gain"])), normal(2), normal(2)
    assert [port.name for port in session.get_inputs()] == ["x"]
    assert [port.name for port in session.get_overridable_initializers()] == ["gain"]
    np.testing.assert_array_equal(session.run(None, {"x": x, "gain": gain})[0], x * gain)
    np.testing.assert_array_equal(session.run(None, {"x": x})[0], x * np.float32([2, 3]))
    with pytest.raises(KilnError, match="gian"):
        compiled(model, overridable=["gian"])


def test_metadata_reaches_the_bundle_and_compiles_nothing(compiled, tmp_path):
    model = parsed("g (float[2] x) => (float[2] y) { y = Neg(x) }")
    compiled(model)
    alphabet = "\n".join(chr(0x4E00 + i) for i in range(6000))
    onnx.helper.set_model_props(model, {"character": alphabet, "empty": ""})
    model.producer_name, model.model_version, model.doc_string = "maker", 7, "It negates."
    bundle = compiled(model)
    assert bundle.report["kernels"]["compiled"] == 0
    ours = kiln.load(bundle).get_modelmeta()
    theirs = onnxruntime.InferenceSession(model.SerializeToString()).get_modelmeta()
    for field in "custom_metadata_map", "producer_name", "version", "description", "graph_name":
        assert getattr(ours, field) == getattr(theirs, field)
    shown = subprocess.check_output([KILN, "inspect", bundle], text=True)
    assert f"character = {alphabet[0]}... ({len(alphabet.encode())} bytes)" in shown


def stump(threshold):
    return parsed(
        f"""g (float[n, 2] x) => (int64[n] label, seq(map(int64, float)) scores) {{
            label, p = ai.onnx.ml.TreeEnsembleClassifier <
                classlabels_int64s = [4, 7, 9],
                nodes_treeids = [0, 0, 0], nodes_nodeids = [0, 1, 2],
                nodes_featureids = [1, 0, 0], nodes_modes = ["BRANCH_LEQ", "LEAF", "LEAF"],
                nodes_values = [{threshold}, 0.0, 0.0], nodes_truenodeids = [1, 0, 0],
                nodes_falsenodeids = [2, 0, 0], class_treeids = [0, 0], class_nodeids = [1, 2],
                class_ids = [0, 2], class_weights = [1.0, 1.0]> (x)
            scores = ai.onnx.ml.ZipMap <classlabels_int64s = [4, 7, 9]> (p) }}"""
    )


def test_a_retrained_forest_compiles_nothing_and_keeps_its_labels(compiled):
    x = normal(50, 2)
    for threshold in -0.5, 0.75:
        bundle = compiled(stump(threshold))
        session = kiln.load(bundle)
        labels, scores = session.run(None, {"x": x})
        np.testing.assert_array_equal(labels, np.where(x[:, 1] <= threshold, 4, 9))
        np.testing.assert_array_equal(scores, labels[:, None] == [4, 7, 9])
    assert bundle.report["kernels"]["compiled"] == 0
    assert json.loads(session.get_modelmeta().custom_metadata_map["kiln.labels.scores"]) == [
        4,
        7,
        9,
    ]


def test_random_numbers_have_their_distributions_and_follow_the_seed(compiled):
    bundle = compiled(
        parsed(
            """g (float[n] p)
                => (float[n] normal, float[n] uniform, float[n] coin, float[n] other) {
                normal = RandomNormalLike <mean = 3.0, scale = 2.0> (p)
                uniform = RandomUniformLike <low = -1.0, high = 5.0> (p)
                coin = Bernoulli(p)
                other = RandomNormalLike <mean = 3.0, scale = 2.0> (p) }"""
        )
    )
    session, inputs = kiln.load(bundle), {"p": np.full(200_000, 0.3, np.float32)}
    drawn = session.run(None, inputs, seed=5)
    np.testing.assert_allclose([x.mean() for x in drawn], [3, 2, 0.3, 3], rtol=0.02)
    np.testing.assert_allclose([x.var() for x in drawn], [4, 3, 0.21, 4], rtol=0.02)
    assert abs(np.corrcoef([*drawn, np.roll(drawn[0], 1)]) - np.eye(5)).max() < 0.02
    assert not np.array_equal(session.run(None, inputs)[0], drawn[0])
    assert not np.array_equal(session.run(None, inputs, seed=6)[0], drawn[0])
    np.testing.assert_array_equal(kiln.load(bundle, threads=3).run(None, inputs, seed=5), drawn)


def test_dropout_in_training_keeps_its_share_and_scales_it(compiled):
    model = parsed(
        """g (float[n] x, bool training) => (float[n] y, bool[n] kept) <float ratio = {0.75}> {
            y, kept = Dropout(x, ratio, training) }"""
    )
    session, x = kiln.load(compiled(model)), normal(100_000)
    y, kept = session.run(None, {"x": x, "training": np.array(True)})
    assert kept.mean() == pytest.approx(0.25, abs=0.01)
    np.testing.assert_array_equal(y, 4 * x * kept)
    np.testing.assert_array_equal(session.run(None, {"x": x, "training": np.array(False)})[0], x)


@pytest.mark.parametrize(
    ("graph", "message"),
    [
        (
            "(float[1, 3, 8, 8] x, float[64, 3, 1, 1] w, float[256] b) => (float[] y)"
            " { y = Conv(x, w, b) }",
            r"bias.*256.*64|64.*bias.*256|\"b\".*256",
        ),
        ("(float[batch, 3] x, float[4, 5] w) => (float[] y) { y = MatMul(x, w) }", r"\[batch, 3\]"),
        ("(float[batch, 3] x) => (float[] y) { y = Transpose <perm = [0, 2]> (x) }", "Transpose"),
        (
            "(float[batch, 3] x, float[batch] z) => (float[] y) { y = Concat <axis = 1> (x, z) }",
            "batch",
        ),
    ],
)
def test_a_message_speaks_in_the_models_terms(graph, message, compiled):
    with pytest.raises(KilnError, match=message) as caught:
        compiled(parsed("g " + graph))
    assert not any(word in str(caught.value) for word in ("$", "reshape", "Assertion", ".cc:"))
