"""`--against onnxruntime`, and the pages of `--html`."""

import json
import math
import os
import re
import subprocess
import sys
from html.parser import HTMLParser
from importlib.metadata import version
from pathlib import Path

import numpy as np
import onnx
import pytest

from farm_processes import Farm, until
from kiln_python import KILN

HEADER = '<ir_version: 10, opset_import: ["" : 21, "ai.onnx.ml" : 3, "elsewhere" : 1]>'
NEGATION = "g (float[n, 5] x) => (float[n, 5] y) { y = Neg(x) }"
MARKUP = "<img src=x onerror=alert(1)> &amp; \"q\" 'é' <!--"

# Wraps the real ONNX Runtime. It records each session, and does what the model's name says.
MEDDLER = """
import json, os, signal, time
from pathlib import Path
import numpy as np
import onnxruntime

class Session(onnxruntime.InferenceSession):
    def __init__(self, model, options, providers):
        self.name = Path(model).stem if isinstance(model, str) else ""
        self.optimised = options.graph_optimization_level.name != "ORT_DISABLE_ALL"
        self.record(threads=options.intra_op_num_threads, pid=os.getpid())
        print("noise on standard output", flush=True)
        super().__init__(model, options, providers)

    def record(self, **fields):
        with open(os.environ["RECORD"], "a") as file:
            print(json.dumps({"model": self.name, **fields}), file=file)

    def run(self, names, feed):
        self.record(feed={name: array.tolist() for name, array in feed.items()})
        if self.name == "crashes":
            os.kill(os.getpid(), signal.SIGSEGV)
        if self.name == "hangs":
            time.sleep(3600)
        outputs = super().run(names, feed)
        if self.name == "wrong" or (self.name == "misfuses" and self.optimised):
            outputs[0] *= np.float32(1.25)
        return outputs

    def run_with_iobinding(self, binding):
        if self.name == "slow":
            time.sleep(0.03)
        if self.name == "exits":
            raise SystemExit("out of patience")
        super().run_with_iobinding(binding)

onnxruntime.InferenceSession = Session
"""


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    return tmp_path_factory.mktemp("store")


@pytest.fixture(autouse=True)
def surroundings(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}:{os.environ['PATH']}")
    monkeypatch.delenv("KILN_PYTHON", raising=False)


@pytest.fixture
def recorded(tmp_path, monkeypatch):
    """Puts the meddler in, and returns a function that reads what it has recorded."""
    (tmp_path / "site").mkdir()
    (tmp_path / "site/sitecustomize.py").write_text(MEDDLER)
    (tmp_path / "record").touch()
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "site"))
    monkeypatch.setenv("RECORD", str(tmp_path / "record"))

    def read(field):
        records = map(json.loads, (tmp_path / "record").read_text().split("\n")[:-1])
        return [record[field] for record in records if field in record]

    return read


class Outcome:
    def __init__(self, *arguments):
        done = subprocess.run([KILN, *arguments], capture_output=True, text=True, check=False)
        self.status, self.out, self.errors = done.returncode, done.stdout, done.stderr

    @property
    def report(self):
        return json.loads(Path("report.json").read_text())

    @property
    def models(self):
        return {model["name"]: model for model in self.report["models"]}

    @property
    def table(self):
        lines = self.out[self.out.index("model  ") :].splitlines()[:-1]
        head, *rows = (re.split(r"  +", line) for line in lines)
        return {row[0]: dict(zip(head, row, strict=True)) for row in rows}


@pytest.fixture
def judge(store):
    def run(command, *arguments, against=("--against", "onnxruntime")):
        return Outcome(
            command, *arguments, *against, "-j1", "--store", store, "--report=report.json"
        )

    return run


def write(name, text=NEGATION, external=False, **weights):
    model = onnx.parser.parse_model(HEADER + text)
    model.graph.initializer.extend(onnx.numpy_helper.from_array(x, k) for k, x in weights.items())
    path = Path("models", name + ".onnx")
    path.parent.mkdir(exist_ok=True)
    onnx.save(model, path, save_as_external_data=external, location=name + ".data")
    return path


def write_layer(name, rows="n", external=False):
    random = np.random.default_rng(0)
    text = f"""g (float[{rows}, 37] x, float[19] shift) => (float[{rows}, 19] y) {{
        product = MatMul(x, w)
        biased = Add(product, bias)
        shifted = Add(biased, shift)
        y = Tanh(shifted)
    }}"""
    w, bias = random.standard_normal((37, 19), np.float32), random.standard_normal(19, np.float32)
    return write(name, text, external, w=w, bias=bias)


def write_unsupported(name):
    return write(name, "g (float[2] x) => (float[2] y) { y = elsewhere.Unheard(x) }")


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] != "Z"
    except OSError:
        return False


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.elements, self.texts = [], []
        self.source = Path(path).read_text()
        self.feed(self.source)

    def handle_starttag(self, tag, attributes):
        self.elements.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.texts.append(data)

    def require_self_contained(self):
        tags = "html meta style title main h1 dl dt dd div p table thead tbody tr th td details"
        assert {tag for tag, _ in self.elements} <= {
            *tags.split(),
            "summary",
            "svg",
            "rect",
            "line",
        }
        assert not any({"src", "href", "onerror"} & set(each) for _, each in self.elements)
        assert "url(" not in self.source and "@import" not in self.source

    def bars(self):
        return [each for tag, each in self.elements if tag == "rect"]


@pytest.mark.parametrize("command", ["compile", "check"])
def test_a_fleet_gets_a_report_a_table_and_a_page(command, judge, recorded):
    write_layer("layer")
    write("slow")
    write("wrong")
    write_unsupported("blocked")
    done = judge(command, "models", "--threads=2", "--html=page.html")
    assert done.status == 1
    assert done.report["version"] == 1
    assert done.report["onnxruntime"]["version"] == version("onnxruntime")
    assert Path(done.report["onnxruntime"]["python"]).samefile(sys.executable)
    assert set(recorded("threads")) == {2}
    assert "noise" not in done.out + done.errors

    models = done.models
    assert models["blocked"]["status"] == "failed"
    for name in ("layer", "slow", "wrong"):
        model, peer = models[name], models[name]["onnxruntime"]
        assert model["check"]["against"] == "onnxruntime"
        assert model["check"]["status"] == ("failed" if name == "wrong" else "passed")
        assert peer["check"]["status"] == model["check"]["status"]
        for bench in (model["bench"], peer["bench"]):
            assert (bench["status"], bench["threads"]) == ("timed", 2)
            assert 0 < bench["quartiles_ms"][0] <= bench["median_ms"] <= bench["quartiles_ms"][1]
        assert peer["speedup_quartiles"][0] <= peer["speedup"] <= peer["speedup_quartiles"][1]
        assert peer["rounds"] >= 10
    assert models["wrong"]["check"]["error"] == pytest.approx(0.2)
    assert models["wrong"]["onnxruntime"]["reference_agrees_with"] == "kiln"
    assert "the reference evaluator agrees with Kiln" in done.out + done.errors
    slow = models["slow"]["onnxruntime"]
    assert slow["bench"]["median_ms"] >= 30 and slow["speedup"] > 1

    assert {name: (row["compiles"], row["matches"]) for name, row in done.table.items()} == {
        "blocked": ("no", "-"),
        "layer": ("yes", "yes"),
        "slow": ("yes", "yes"),
        "wrong": ("yes", "no"),
    }
    row = done.table["slow"]
    assert row["speed-up"].startswith(f"{slow['speedup']:.2f}x (")
    assert float(row["onnxruntime ms"]) == pytest.approx(slow["bench"]["median_ms"], 0.01)
    assert float(row["kiln ms"]) == pytest.approx(models["slow"]["bench"]["median_ms"], 0.01)
    mean = math.sqrt(slow["speedup"] * models["layer"]["onnxruntime"]["speedup"])
    assert f"3 of 4 compile, 2 match, 1 differ; a speed-up of {mean:.2f}x on 2 threads" in done.out

    page = Page("page.html")
    page.require_self_contained()
    assert {"3 of 4", "2 of 3", f"{mean:.2f}x", row["speed-up"]} <= set(page.texts)
    assert models["blocked"]["error"] in page.texts
    widths = [float(bar["width"][:-1]) for bar in page.bars()]
    logs = [abs(math.log(models[x]["onnxruntime"]["speedup"])) for x in ("layer", "slow", "wrong")]
    assert widths == pytest.approx([x * widths[1] / logs[1] for x in logs], abs=0.02)


def test_trouble_in_onnx_runtime_costs_one_model(judge, recorded):
    for name in ("crashes", "exits", "fine", "hangs"):
        write(name)
    write("refused", "g (uint16[3] x) => (uint16[3] y) { y = Max(x, x) }")
    done = judge("compile", "models", "--against-timeout=20s")
    assert done.status == 0
    reasons = {
        "crashes": "ONNX Runtime ended on signal 11",
        "hangs": "ONNX Runtime did not answer within 20 s",
        "refused": "NOT_IMPLEMENTED",
    }
    for name, reason in reasons.items():
        model = done.models[name]
        assert model["onnxruntime"]["check"]["status"] == "not checked"
        assert reason in model["onnxruntime"]["check"]["message"]
        assert model["onnxruntime"]["speedup"] is None
        assert (model["check"]["status"], model["check"]["against"]) == ("passed", "reference")
        assert model["bench"]["status"] == "timed"
        assert re.search(f"warning: {name} for .*: not compared: .*{reason}", done.errors)
        assert (done.table[name]["matches"], done.table[name]["speed-up"]) == ("unknown", "-")
    exits = done.models["exits"]["onnxruntime"]
    assert (exits["check"]["status"], exits["bench"]["status"]) == ("passed", "not timed")
    assert exits["bench"]["message"] == "ONNX Runtime exited with status 1: out of patience"
    assert done.models["fine"]["onnxruntime"]["bench"]["status"] == "timed"
    assert not any(map(is_running, recorded("pid")))


def test_killing_the_command_ends_onnx_runtime(store, recorded):
    command = [KILN, "check", write("hangs"), "--against=onnxruntime", "--store", store]
    with subprocess.Popen(command) as process:
        until(lambda: recorded("feed"), 120)
        process.kill()
    until(lambda: not is_running(recorded("pid")[0]), 60)


def test_a_difference_that_its_optimisations_cause_is_only_a_warning(judge, recorded):
    done = judge("compile", write("misfuses"), "--check")
    peer = done.models["misfuses"]["onnxruntime"]
    assert (done.status, peer["check"]["status"], peer["optimised"]) == (0, "passed", False)
    assert "it matches only with ONNX Runtime's graph optimisations off" in done.errors
    assert peer["bench"] is None


def test_a_bundle_that_is_really_off_fails(judge):
    """bfloat16 products are far outside the tolerance that the fleet file gives."""
    text = "g (float[8, 64] x) => (float[8, 32] y) { y = MatMul(x, w) }"
    write("product", text, w=np.random.default_rng(1).standard_normal((64, 32), np.float32))
    Path("fleet.toml").write_text('[[model]]\npath = "models/product.onnx"\ntolerance = 1e-5\n')
    done = judge("check", "fleet.toml", "--precision=bf16")
    assert done.status == 1
    assert "FAIL models/product" in done.out
    assert "the reference evaluator agrees with ONNX Runtime" in done.out
    assert 1e-4 < done.models["models/product"]["check"]["error"] < 5e-2


def test_the_tolerance_follows_what_the_model_rounds(judge):
    write("plain")
    head = "g (float[9] x) => (float[9] y) {"
    write("half", head + "a = Cast<to = 10>(x) b = Neg(a) y = Cast<to = 1>(b) }")
    scale = np.array(0.1, np.float32)
    write("steps", head + "q = QuantizeLinear(x, s) y = DequantizeLinear(q, s) }", s=scale)
    weights = np.arange(9, dtype=np.int8)
    write("weights", head + "w = DequantizeLinear(q, s) y = Mul(x, w) }", s=scale, q=weights)
    scales = np.array([1, 1, 1.5, 2.5], np.float32)
    write(
        "resized",
        "g (float[1, 1, 4, 4] x) => (float[1, 1, 6, 10] y) { y = Resize(x, , s) }",
        s=scales,
    )
    models = judge("compile", "models", "--check").models
    tolerances = {name: model["check"]["tolerance"] for name, model in models.items()}
    strict = dict.fromkeys(["plain", "weights", "resized"], 1e-4)
    assert tolerances == strict | {"half": 1e-2, "steps": 5e-2}


@pytest.mark.parametrize("command", ["compile", "check"])
def test_a_model_that_cannot_run_is_not_said_to_differ(command, judge):
    write("lookup", "g (float[2] x, int64[3] i) => (float[3] y) { y = Gather(x, i) }")
    Path("fleet.toml").write_text('[[model]]\npath = "models"\nranges = { i = [5, 6] }\n')
    done = judge(command, "fleet.toml")
    assert done.status == 1
    assert [row["matches"] for row in done.table.values()] == ["cannot run"]
    assert "0 match, 0 differ, 1 cannot run" in done.out


def test_both_get_the_given_inputs(judge, recorded):
    x = np.random.default_rng(2).standard_normal((7, 5), np.float32)
    np.save("x.npy", np.asfortranarray(x))
    done = judge("check", write("given"), "--input", "x=x.npy")
    assert done.status == 0
    assert recorded("feed") == [{"x": x.tolist()}]
    assert done.models["given"]["onnxruntime"]["shapes"] == {"x": [7, 5]}


def test_test_data_still_counts(judge, recorded):
    path = write("model")
    inputs = [np.random.default_rng(n).standard_normal((n, 5), np.float32) for n in (1, 4)]
    for number, (x, factor) in enumerate(zip(inputs, (-1, -2), strict=True)):
        folder = Path(f"models/test_data_set_{number}")
        folder.mkdir()
        onnx.save_tensor(onnx.numpy_helper.from_array(x), folder / "input_0.pb")
        onnx.save_tensor(onnx.numpy_helper.from_array(factor * x), folder / "output_0.pb")
    done = judge("compile", path, "--check")
    model = done.models["model"]
    assert recorded("feed") == [{"x": x.tolist()} for x in inputs]
    assert model["onnxruntime"]["check"]["status"] == "passed"
    assert (model["check"]["status"], model["check"]["against"]) == ("failed", "test data")
    assert (done.status, done.table["model"]["matches"]) == (1, "no")


def test_awkward_models_are_compared_and_timed(judge):
    types = ["bool", "float16", "double", "int8", "uint8", "int32", "int64", "uint64"]
    write(
        "types",
        f"""g ({", ".join(f"{each}[3, n] x_{each}" for each in types)}, float s, float[0, 2] e)
        => ({", ".join(f"{each}[n, 3] y_{each}" for each in types)}, float t, float[2, 0] f) {{
            {" ".join(f"y_{each} = Transpose(x_{each})" for each in types)}
            t = Neg(s)
            f = Transpose(e)
        }}""",
    )
    write("counted", "g (bool[9, 7] x) => (int64[2, n] y) { y = NonZero(x) }")
    write("misdeclared", "g (float[n] x) => (float[1] y) { y = Neg(x) }")
    write("constant", "g () => (float[2] y) { y = Constant<value_floats = [1.0, 2.0]>() }")
    write(
        "zipped",
        """g (float[n, 3] x) => (seq(map(int64, float)) y) {
            scores = Softmax(x)
            y = ai.onnx.ml.ZipMap<classlabels_int64s = [7, 2, 5]>(scores)
        }""",
    )
    write(
        "stateful",
        """g (float[b, n, 3] x, float[b, p, 3] past) => (float[b, 1, 3] y, float[b, q, 3] present) {
            present = Concat<axis = 1>(past, x)
            axes = Constant<value_ints = [1]>()
            y = ReduceSum(present, axes)
        }""",
    )
    write(
        "branching",
        """g (float[4] x, bool c, float[4] unused) => (float[4] y) {
            outer = Neg(x)
            inner = If(c) <
                then_branch = a () => (float[4] p) { p = Exp(outer) },
                else_branch = b () => (float[4] q) { q = Abs(outer) }>
            y = Add(inner, unused)
        }""",
    )
    for name in ("external", "cut", "overridable"):
        write_layer(name, external=True)
    Path("models/text.onnxtxt").write_text("\ufeff" + HEADER + "\r\n" + NEGATION)
    settings = {
        "stateful": 'state = ["auto"]',
        "cut": 'outputs = ["biased"]',
        "branching": 'outputs = ["inner"]',
        "overridable": 'overridable = ["bias"]',
    }
    entries = [f'path = "models/{name}.onnx"\n{text}' for name, text in settings.items()]
    Path("fleet.toml").write_text(
        "".join(f"[[model]]\n{x}\n" for x in ['path = "models"', *entries])
    )
    done = judge("compile", "fleet.toml")
    assert (done.status, len(done.models)) == (0, 11), done.errors
    for model in done.models.values():
        peer = model["onnxruntime"]
        assert (peer["check"]["status"], peer["bench"]["status"]) == ("passed", "timed"), model

    np.save("bias.npy", np.full(19, 0.5, np.float32))
    done = judge("check", "models/overridable.onnx", "--overridable=bias", "--input=bias=bias.npy")
    assert done.table["overridable"]["matches"] == "yes"


def test_what_cannot_be_compared_says_why(judge):
    write("random", "g (float[9] x) => (float[9] y) { y = RandomNormalLike(x) }")
    write("halves", "g (float[9] x) => (bfloat16[9] y) { y = Cast<to = 16>(x) }")
    done = judge("check", "models")
    assert done.status == 0
    assert "not compared: it draws random numbers" in done.errors
    assert "not compared: 'y' is bfloat16" in done.errors
    assert done.models["random"]["onnxruntime"]["bench"]["status"] == "timed"
    assert "2 of 2 compile, 0 match, 0 differ" in done.out

    done = judge("compile", "models/halves.onnx", "--target=aarch64")
    model = done.models["halves"]
    assert (done.status, done.table["halves"]["matches"]) == (0, "unknown")
    assert model["bench"]["status"] == model["onnxruntime"]["bench"]["status"] == "not timed"


def test_a_bundle_on_a_worker_is_compared_but_not_raced(tmp_path):
    path = write_layer("layer").absolute()
    with Farm(tmp_path) as farm:
        trusting = ["--role=worker", "--trusted-by=default", "--store", farm.store]
        farm.kiln("keys", "create", "runner", *trusting)
        farm.start_coordinator()
        worker = farm.start(KILN, "worker", *farm.flags("runner"), "--run=host", "-j1")
        flags = ["--against=onnxruntime", "--run-on=worker", "--report=report.json"]
        done = Outcome("compile", path, *farm.flags(), *flags)
        worker.terminate()
    model, peer = done.models["layer"], done.models["layer"]["onnxruntime"]
    assert (peer["check"]["status"], model["bench"]["status"]) == ("passed", "timed")
    assert peer["bench"]["status"] == "not timed" and "on a worker" in peer["bench"]["message"]


@pytest.mark.parametrize("command", ["compile", "check"])
def test_a_python_without_it_is_an_error_before_any_work(command, judge, monkeypatch):
    path = write("model")
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", "bare"], check=True)
    for python, reason in [
        ("bare/bin/python", "No module named 'onnxruntime'"),
        ("absent", "No such file or directory"),
        ("false", "exited with status 1"),
    ]:
        done = judge(command, path, "--python", python)
        assert done.status == 2
        assert python in done.errors and reason in done.errors and "pip install" in done.errors
    monkeypatch.setenv("KILN_PYTHON", "absent")
    assert judge(command, path).status == 2
    assert not Path("report.json").exists() and not Path("bundles").exists()
    assert judge(command, path, against=()).status == 0
    assert judge(command, path, against=["--against=openvino"]).status == 2


def test_the_current_folder_is_not_imported_from(judge):
    for module in ("json", "onnxruntime"):
        Path(module + ".py").write_text("raise SystemExit('imported from the current folder')")
    done = judge("compile", write("model"), "--bench", "--quiet")
    assert (done.status, done.out, done.errors) == (0, "", "")
    assert done.models["model"]["check"] is None
    assert done.models["model"]["onnxruntime"]["speedup"] > 0


def test_the_report_and_the_page_need_no_peer(judge):
    write("model")
    for command, flags in [("compile", ["--check"]), ("check", [])]:
        done = judge(command, "models", "--html=page.html", *flags, against=())
        model = done.models["model"]
        assert done.report["onnxruntime"] is None and model["onnxruntime"] is None
        assert (model["check"]["status"], model["check"]["against"]) == ("passed", "reference")
        texts = Page("page.html").texts
        assert "Matches" in texts and "Speed-up" not in texts and "speed-up" not in done.out


def test_names_stay_text_in_both_pages(judge):
    write_unsupported(MARKUP)
    write_layer("grows " + MARKUP, rows=3)
    write("same")
    done = judge("compile", "models", "-o", "old", "--check", "--html=old.html")
    page = Page("old.html")
    page.require_self_contained()
    assert {MARKUP, "grows " + MARKUP, done.models[MARKUP]["error"]} <= set(page.texts)

    os.rename("report.json", "old.json")
    write_unsupported("same")
    judge("compile", "models", "-o", "new", "--check", "--no-fuse")
    assert Outcome("diff", "old.json", "report.json", "--html=diff.html").status == 1
    page = Page("diff.html")
    page.require_self_contained()
    assert {MARKUP, "grows " + MARKUP, "same", "regressed", "still failing"} <= set(page.texts)
    assert "does not compile: " + done.models["same"]["error"] in page.texts
    assert len(page.bars()) == 1


def test_diff_notices_a_comparison_that_was_lost(judge, recorded):
    judge("compile", write("crashes"), "--check", against=())
    os.rename("report.json", "old.json")
    judge("compile", "models/crashes.onnx", "--check")
    done = Outcome("diff", "old.json", "report.json")
    assert done.status == 0
    assert "not fully judged" in done.out and "was not compared with ONNX Runtime" in done.out
