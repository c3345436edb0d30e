"""The runtime for MLServer, in the real server and through `tritonclient`.

This process must not import `mlserver`, whose gRPC messages have the names of `tritonclient`'s.
"""

import hashlib
import http.client
import itertools
import json
import os
import re
import shutil
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import ml_dtypes
import numpy as np
import onnx
import pytest
import tritonclient.grpc
import tritonclient.http
from tritonclient.utils import InferenceServerException, np_to_triton_dtype

from farm_processes import Farm, free_ports, until
from kiln_python import ROOT, relative_error

PROTOCOLS = ["rest", "grpc"]
# Weights of more than 64 KiB stay in the mapped file, where they could be overwritten.
WORDS, WIDTH, CLASSES = 500, 67, 13
TYPES = ["bool", "float16", "float32", "float64"]
TYPES += [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
NUMBERS = itertools.count()


def digest_of(path):
    return hashlib.sha256(path.read_bytes()).hexdigest()


def onnx_name(dtype):
    return {"float32": "float", "float64": "double"}.get(dtype, dtype)


class Site(Farm):
    """A farm, the bundles that the tests serve, and NumPy's results for those that classify."""

    def __init__(self, folder):
        super().__init__(folder)
        self.weights = {}

    def compile(self, name, text, *flags, weights=None, signer="release"):
        model = onnx.parser.parse_model('<ir_version: 10, opset_import: ["" : 21]>' + text)
        for key, array in (weights or {}).items():
            model.graph.initializer.append(onnx.numpy_helper.from_array(array, key))
        onnx.save(model, self.folder / f"{name}.onnx")
        path = self.folder / f"{name}.kiln"
        self.kiln("compile", f"{name}.onnx", "-o", path, "-j1", "--store", "cache", *flags)
        if signer:
            self.kiln("sign", path, "--signing-key", f"{signer}.pem")
        return path

    def classifier(self, name, *flags, words=WORDS, classes=CLASSES, **signing):
        random = np.random.default_rng(len(self.weights))
        table = random.standard_normal((words, WIDTH), np.float32)
        matrix = random.standard_normal((WIDTH, classes), np.float32)
        text = f"""g (int64[n] ids, float[n, {WIDTH}] x) => (float[n, {classes}] y, float[n] top) {{
            rows = Gather(table, ids)
            sum = Add(rows, x)
            y = MatMul(sum, matrix)
            axes = Constant<value_ints = [1]>()
            top = ReduceMax<keepdims = 0>(y, axes)
        }}"""
        path = self.compile(
            name, text, *flags, weights={"table": table, "matrix": matrix}, **signing
        )
        self.weights[digest_of(path)] = table, matrix
        return path

    def digest(self, name):
        return digest_of(self.folder / f"{name}.kiln")

    def publish(self, name, tag):
        self.kiln("publish", f"{name}.kiln", tag, *self.flags())

    def tag(self, *words):
        self.kiln("tag", *words, *self.flags())

    def following(self, tag):
        key, trust = str(self.folder / "reader.key"), str(self.folder / "release.pub")
        return {"tag": tag, "farm": self.endpoint, "key": key, "trust": trust, "poll_seconds": 0.1}


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    with Site(tmp_path_factory.mktemp("site")) as site:
        site.kiln("keys", "create", "reader", "--role", "reader", "--store", site.store)
        site.coordinator = site.start_coordinator()
        for key in ("release", "stranger"):
            site.kiln("keys", "signing", key)
        for name in ("v1", "v2", "v3"):
            site.classifier(name)
        site.classifier("unsigned", signer=None)
        site.classifier("forged", signer="stranger")
        site.classifier("arm", "--target=aarch64")
        site.classifier("wider", classes=CLASSES + 1)
        site.classifier("few_words", words=1)
        yield site


class Server(ExitStack):
    def __init__(self, folder, workers, package="kiln.runtime", **variables):
        super().__init__()
        self.folder, self.workers = folder, workers
        self.implementation = f"{package}.mlserver.KilnModel"
        self.ports = dict(zip([*PROTOCOLS, "metrics"], free_ports(3), strict=True))
        environment = os.environ | {
            "PYTHONPATH": str(ROOT / "python"),
            "PYTHONUNBUFFERED": "1",
            "TMPDIR": str(folder / "tmp"),
            "MLSERVER_HOST": "127.0.0.1",
            "MLSERVER_HTTP_PORT": str(self.ports["rest"]),
            "MLSERVER_GRPC_PORT": str(self.ports["grpc"]),
            "MLSERVER_METRICS_PORT": str(self.ports["metrics"]),
            "MLSERVER_PARALLEL_WORKERS": str(workers),
            "MLSERVER_DEBUG": "false",
            "no_proxy": "127.0.0.1",
        }
        (folder / "tmp").mkdir()
        with (folder / "log").open("wb") as log:
            self.process = subprocess.Popen(
                [Path(sys.executable).with_name("mlserver"), "start", folder],
                cwd=folder,
                env=environment | variables,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        self.callback(self.process.wait)
        self.callback(self._kill)

    def _kill(self):
        with suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGKILL)

    def wait_until_ready(self, route="/v2/health/ready"):
        def is_ready():
            assert self.process.poll() is None, self.log()
            with suppress(OSError, InferenceServerException), self.client("grpc") as client:
                return self.http("GET", route)[0] == 200 and client.is_server_live()

        until(is_ready)

    def log(self):
        return (self.folder / "log").read_text()

    def http(self, method, route, body=None, port="rest"):
        connection = http.client.HTTPConnection("127.0.0.1", self.ports[port], timeout=120)
        text = None if body is None else json.dumps(body)
        connection.request(method, route, text, {"Content-Type": "application/json"})
        response = connection.getresponse()
        return response.status, response.read().decode()

    def count(self, metric, model):
        text = self.http("GET", "/metrics", port="metrics")[1]
        return sum(map(float, re.findall(rf'{metric}_total{{model_name="{model}".*}} (.*)', text)))

    def client(self, protocol):
        module = tritonclient.http if protocol == "rest" else tritonclient.grpc
        return module.InferenceServerClient(f"127.0.0.1:{self.ports[protocol]}")

    def describe(self, name, parameters, **settings):
        (self.folder / name).mkdir(exist_ok=True)
        settings |= {"implementation": self.implementation, "parameters": parameters}
        (self.folder / name / "model-settings.json").write_text(json.dumps(settings))

    def change(self, verb, name):
        """Returns the error of loading or unloading a model, or None."""
        status, text = self.http("POST", f"/v2/repository/models/{name}/{verb}")
        return None if status == 200 else json.loads(text)["error"]

    @contextmanager
    def serving(self, uri=None, settings=None, **extra):
        name = f"model{next(NUMBERS)}"
        self.describe(name, {"uri": uri and str(uri), "extra": extra}, **(settings or {}))
        assert self.change("load", name) is None
        try:
            yield name
        finally:
            assert self.change("unload", name) is None

    def bundles_held(self):
        """Counts the nameless files of the temporary folder that the server maps or has open."""
        children = Path(f"/proc/{self.process.pid}/task/{self.process.pid}/children").read_text()
        names = []
        for pid in [self.process.pid, *children.split()]:
            with suppress(OSError):
                names += Path(f"/proc/{pid}/maps").read_text().splitlines()
                for descriptor in Path(f"/proc/{pid}/fd").iterdir():
                    with suppress(OSError):
                        names.append(os.readlink(descriptor))
        pattern = re.escape(str(self.folder / "tmp")) + r"/(?!pym)(\S+) \(deleted\)"
        return len(set(re.findall(pattern, "\n".join(names))))


@pytest.fixture(scope="module", params=[0, 2], ids=["in_process", "two_workers"])
def server(request, tmp_path_factory):
    with Server(tmp_path_factory.mktemp("server"), request.param) as server:
        server.wait_until_ready()
        yield server


def infer(client, model, arrays, outputs=None):
    """Returns the outputs by name, and the digest of the bundle that gave them."""
    is_rest = isinstance(client, tritonclient.http.InferenceServerClient)
    module = tritonclient.http if is_rest else tritonclient.grpc
    # MLServer's REST server does not have Triton's extension for binary data.
    as_json = {"binary_data": False} if is_rest else {}
    inputs = []
    for name, array in arrays.items():
        inputs.append(module.InferInput(name, list(array.shape), np_to_triton_dtype(array.dtype)))
        inputs[-1].set_data_from_numpy(array, **as_json)
    wanted = outputs and [module.InferRequestedOutput(name, **as_json) for name in outputs]
    result = client.infer(model, inputs, outputs=wanted)
    response = result.get_response() if is_rest else result.get_response(as_json=True)
    digest = response["parameters"]["kiln_digest"]
    found = {each["name"]: result.as_numpy(each["name"]) for each in response["outputs"]}
    return found, digest if is_rest else digest["string_param"]


def classify(site, client, model, random, rows=None):
    """Checks one answer against the weights of the bundle that it names, and returns that."""
    rows = random.integers(1, 9) if rows is None else rows
    ids, x = random.integers(1, WORDS, rows), random.standard_normal((rows, WIDTH), np.float32)
    outputs, digest = infer(client, model, {"ids": ids, "x": x})
    table, matrix = site.weights[digest]
    expected = (table[ids] + x) @ matrix
    assert relative_error(expected, outputs["y"]) < 1e-5
    assert np.array_equal(outputs["top"], outputs["y"].max(axis=1))
    return digest


class Load(ExitStack):
    """Two clients for each protocol. A request that fails or gets a wrong answer fails the test."""

    def __init__(self, site, server, model):
        super().__init__()
        self.site, self.digests, self._stop = site, [], threading.Event()
        pool = self.enter_context(ThreadPoolExecutor(4))
        self._clients = [
            pool.submit(self._send, server, protocol, model, seed)
            for seed, protocol in enumerate(2 * PROTOCOLS)
        ]
        for client in self._clients:
            self.callback(client.result)
        self.callback(self._stop.set)

    def _send(self, server, protocol, model, seed):
        random = np.random.default_rng(seed)
        with server.client(protocol) as client:
            classify(self.site, client, model, random)
            while not self._stop.is_set():
                self.digests.append(classify(self.site, client, model, random))

    def settle_on(self, name):
        """Waits for 40 further answers in a row from that bundle."""
        start, wanted = len(self.digests), [self.site.digest(name)] * 40

        def has_settled():
            for client in self._clients:
                assert not client.done(), client.result()
            return self.digests[start:][-40:] == wanted

        until(has_settled, 120)

    def bundles(self, *names):
        return set(self.digests) == set(map(self.site.digest, names))


def wait_for_log(server, model, text, since=0):
    """Waits until each process that serves the model has logged the text."""
    pattern = rf"\[{model}\].*{re.escape(text)}"
    until(lambda: len(re.findall(pattern, server.log()[since:])) >= max(1, server.workers), 120)


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_it_serves_a_bundle_and_describes_it(site, server, protocol):
    with server.serving(site.folder / "v1.kiln") as model, server.client(protocol) as client:
        random = np.random.default_rng(0)
        for rows in (1, 7, 131):
            assert classify(site, client, model, random, rows) == site.digest("v1")
        feed = {"ids": np.array([3]), "x": np.zeros((1, WIDTH), np.float32)}
        assert list(infer(client, model, feed, ["top"])[0]) == ["top"]
        options = {"as_json": True} if protocol == "grpc" else {}
        metadata = client.get_model_metadata(model, **options)
    assert metadata["platform"] == "kiln"
    assert [
        (each["name"], each["datatype"], list(map(int, each["shape"])))
        for each in metadata["inputs"] + metadata["outputs"]
    ] == [
        ("ids", "INT64", [-1]),
        ("x", "FP32", [-1, WIDTH]),
        ("y", "FP32", [-1, CLASSES]),
        ("top", "FP32", [-1]),
    ]


@pytest.fixture(scope="module")
def transposer(site):
    names = {name: onnx_name(name) for name in [*TYPES, "bfloat16"]}
    inputs = ", ".join(f"{kind}[a, b] x_{name}" for name, kind in names.items())
    outputs = ", ".join(f"{kind}[b, a] y_{name}" for name, kind in names.items())
    nodes = "\n".join(f"y_{name} = Transpose(x_{name})" for name in names)
    text = f"g ({inputs}, float s) => ({outputs}, float t) {{ {nodes} t = Neg(s) }}"
    return site.compile("transposer", text)


def random_array(dtype, shape, random):
    if np.dtype(dtype).kind in "iu":
        limits = np.iinfo(dtype)
        array = random.integers(limits.min, limits.max, shape, dtype, endpoint=True)
        array.flat[:3] = [limits.min, limits.max, 1][: array.size]
        return array
    array = random.standard_normal(shape)
    return array > 0 if dtype == "bool" else array.astype(dtype)


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_every_type_travels_exactly(server, transposer, protocol):
    random = np.random.default_rng(1)
    with server.serving(transposer) as model, server.client(protocol) as client:
        for shape in [(3, 5), (1, 1), (0, 2)]:
            feed = {f"x_{name}": random_array(name, shape, random) for name in TYPES}
            feed["x_bfloat16"] = random_array("float32", shape, random)
            if protocol == "grpc":
                feed["x_float32"].flat[:3] = [np.nan, np.inf, -np.inf]
            outputs = infer(client, model, feed | {"s": np.array(2.5, np.float32)})[0]
            feed["x_bfloat16"] = feed["x_bfloat16"].astype(ml_dtypes.bfloat16).astype(np.float32)
            for name, array in feed.items():
                np.testing.assert_array_equal(outputs["y" + name[1:]], array.T, strict=True)
            np.testing.assert_array_equal(outputs["t"], np.float32(-2.5), strict=True)


def tensor(name, datatype, shape, data):
    return {"name": name, "datatype": datatype, "shape": shape, "data": data}


def test_json_may_be_nested_and_have_nulls_and_leave_out_optional_inputs(site, server):
    text = "g (float[n, 2] x) => (float[n, 2] y) { y = Add(x, bias) }"
    weights = {"bias": np.array([10, 20], np.float32)}
    bundle = site.compile("biased", text, "--overridable=bias", weights=weights)
    x = tensor("x", "FP32", [2, 2], [[1, 2.5], [None, 4]])
    with server.serving(bundle) as model:
        for inputs, expected in [
            ([x], [11, 22.5, None, 24]),
            ([x, tensor("bias", "FP32", [2], [1, 2])], [2, 4.5, None, 6]),
        ]:
            answer = server.http("POST", f"/v2/models/{model}/infer", {"inputs": inputs})[1]
            assert json.loads(answer)["outputs"][0]["data"] == expected


def test_a_bad_request_gets_an_error_that_names_the_input(site, server):
    ids, x = tensor("ids", "INT64", [1], [4]), tensor("x", "FP32", [1, WIDTH], [0] * WIDTH)
    cases = [
        ([ids], "'x'"),
        ([ids, x, x], "input 'x' is given twice"),
        ([ids, x, x | {"name": "z"}], "there is no input 'z'; the inputs are ids, x"),
        ([ids, x | {"datatype": "FP64"}], "input 'x': it is FP64, and the model takes FP32"),
        ([ids, x | {"data": [0]}], f"input 'x': it has the shape [1, {WIDTH}] and 1 elements"),
        ([ids, x | {"shape": [-1, -WIDTH]}], "input 'x': it has the shape [-1, "),
        ([ids, x | {"data": [[0]] * WIDTH}], "input 'x': its nested lists do not have its shape"),
        ([ids, x | {"data": ["1"] * WIDTH}], "input 'x': it is FP32, and holds a str"),
        ([ids, x | {"shape": [WIDTH, 1]}], "'x'"),
        ([ids | {"data": [1.5]}, x], "input 'ids': it is INT64, and holds a float"),
        ([ids | {"data": [2**63]}, x], "input 'ids': its numbers do not fit INT64"),
        ([ids | {"data": [WORDS]}, x], f'input "ids": the index {WORDS} is out of range'),
    ]
    with server.serving(site.folder / "v1.kiln") as model:
        for inputs, message in cases:
            status, text = server.http("POST", f"/v2/models/{model}/infer", {"inputs": inputs})
            assert status == 400 and message in json.loads(text)["error"], text
        feed = {"ids": np.array([3]), "x": np.zeros((1, WIDTH), np.float32)}
        with server.client("grpc") as client, pytest.raises(InferenceServerException) as raised:
            infer(client, model, feed, ["z"])
    assert raised.value.status() == "StatusCode.INVALID_ARGUMENT"
    assert "there is no output 'z'" in raised.value.message()


def test_under_load_a_tag_move_and_a_rollback_drop_no_request(site, server):
    tag = f"moving:{server.workers}"
    site.publish("v1", tag)
    site.publish("v2", "candidate:v2")
    site.publish("v3", tag + "-longer")
    following = site.following(tag) | {"concurrency": 2, "threads": 2}
    with server.serving(**following) as model, Load(site, server, model) as load:
        load.settle_on("v1")
        for _ in range(2):
            site.tag("move", tag, "candidate:v2")
            load.settle_on("v2")
            site.publish("v3", tag)
            load.settle_on("v3")
            site.tag("rollback", tag)
            load.settle_on("v2")
            site.tag("rollback", tag)
            load.settle_on("v1")
        processes = max(1, server.workers)
        until(lambda: server.count("kiln_swaps", model) == 8 * processes, 60)
        until(lambda: server.bundles_held() == processes, 60)
    until(lambda: server.bundles_held() == 0, 60)


def test_a_bad_bundle_leaves_the_old_one_serving(site, server):
    tag = f"bad:{server.workers}"
    site.publish("v1", tag)
    reasons = {
        "unsigned": "not signed",
        "forged": "not trusted",
        "arm": "has no bundle for host",
        "wider": f"adds the output 'y' FP32 [-1, {CLASSES + 1}]",
        "few_words": "it fails on a request that was answered",
    }
    with server.serving(**site.following(tag)) as model, Load(site, server, model) as load:
        load.settle_on("v1")
        for name, reason in reasons.items():
            site.publish(name, tag)
            wait_for_log(server, model, reason)
            load.settle_on("v1")
        site.tag("remove", tag)
        wait_for_log(server, model, f"Cannot look for a new bundle: there is no tag '{tag}'")
        load.settle_on("v1")
        assert server.count("kiln_refusals", model) >= len(reasons)
        assert server.count("kiln_poll_failures", model) > 0
        site.publish("v2", tag)
        load.settle_on("v2")
    assert load.bundles("v1", "v2")


def test_a_refused_bundle_is_taken_once_its_signer_is_trusted(site, server, tmp_path):
    tag, keys = f"rotated:{server.workers}", tmp_path / "keys.pub"
    shutil.copy(site.folder / "release.pub", keys)
    site.publish("v1", tag)
    site.publish("v2", tag)
    site.publish("forged", tag)
    following = site.following(tag) | {"trust": [str(keys)]}
    with server.serving(**following) as model, Load(site, server, model) as load:
        load.settle_on("v2")
        wait_for_log(server, model, "Refused a bundle, and kept")
        with keys.open("a") as file:
            file.write((site.folder / "stranger.pub").read_text())
        load.settle_on("forged")
    assert load.bundles("v2", "forged")


def test_it_follows_a_local_store(site, server, tmp_path):
    store = tmp_path / "store"
    site.kiln("publish", "v1.kiln", "local:prod", "--store", store)
    following = {"tag": "local:prod", "store": str(store), "poll_seconds": 0.3}
    with server.serving(**following) as model, Load(site, server, model) as load:
        site.kiln("publish", "v2.kiln", "local:prod", "--store", store)
        load.settle_on("v2")
        site.kiln("tag", "rollback", "local:prod", "--store", store)
        load.settle_on("v1")


def test_a_tag_may_keep_its_weights_in_a_folder(site, server, tmp_path):
    tag = f"sharing:{server.workers}"
    site.publish("v1", tag)
    following = site.following(tag) | {"shared_weights": str(tmp_path)}
    with server.serving(**following) as model, Load(site, server, model) as load:
        site.publish("v2", tag)
        load.settle_on("v2")
    assert len(list(tmp_path.glob("*.weight"))) == 4


def test_it_outlasts_a_restart_of_the_coordinator(site, server):
    tag = f"restart:{server.workers}"
    site.publish("v1", tag)
    with server.serving(**site.following(tag)) as model, Load(site, server, model) as load:
        site.coordinator.kill()
        site.coordinator.wait()
        load.settle_on("v1")
        site.coordinator = site.start_coordinator()
        site.publish("v2", tag)
        load.settle_on("v2")


def test_it_follows_a_file_even_if_that_is_overwritten(site, server, tmp_path):
    path = Path(shutil.copy(site.folder / "v1.kiln", tmp_path / "model.kiln"))
    trust = (site.folder / "release.pub").read_text()
    whole = (site.folder / "v2.kiln").read_bytes()
    damaged = bytearray(whole)
    damaged[len(whole) // 2] ^= 1
    with (
        server.serving(tmp_path, trust=trust, poll_seconds=0.1) as model,
        Load(site, server, model) as load,
    ):
        for content in (damaged, whole[:-1000], (site.folder / "forged.kiln").read_bytes(), b""):
            since = len(server.log())
            path.write_bytes(content)
            wait_for_log(server, model, f": {path}: ", since)
            load.settle_on("v1")
        assert load.bundles("v1")
        path.write_bytes(whole)
        load.settle_on("v2")
        site.publish("v3", "fetched:prod")
        site.kiln("fetch", "fetched:prod", "-o", path, *site.flags())
        load.settle_on("v3")
    assert "/proc/self" not in server.log()


def test_loading_again_takes_a_new_interface_and_drops_no_request(site, server):
    tag = f"wider:{server.workers}"
    site.publish("v1", tag)
    with server.serving(**site.following(tag)) as model, Load(site, server, model) as load:
        site.publish("wider", tag)
        wait_for_log(server, model, "load the model again")
        assert server.change("load", model) is None
        load.settle_on("wider")
        metadata = json.loads(server.http("GET", f"/v2/models/{model}")[1])
        assert metadata["outputs"][0]["shape"] == [-1, CLASSES + 1]


def test_requests_may_be_batched(site, server):
    text = """g (float[n, 2] x) => (float[n, 2] y) {
        rows = Shape<end = 1>(x)
        factor = Cast<to = 1>(rows)
        y = Mul(x, factor)
    }"""
    arrays = [np.random.default_rng(n).standard_normal((n, 2), np.float32) for n in (1, 2, 3, 4)]

    def send(protocol, x):
        with server.client(protocol) as client:
            return infer(client, model, {"x": x})[0]["y"]

    batching = {"max_batch_size": 4, "max_batch_time": 50}
    bundle = site.compile("times_rows", text)
    with server.serving(bundle, batching) as model, ThreadPoolExecutor(4) as pool:
        for x, y in zip(arrays, pool.map(send, 2 * PROTOCOLS, arrays), strict=True):
            np.testing.assert_array_equal(y, 10 * x)


def test_wrong_settings_fail_the_load_and_say_why(site, server, transposer):
    v1, trust = str(site.folder / "v1.kiln"), str(site.folder / "release.pub")
    text = "g (float[2] x, float[2] past) => (float[2] y, float[2] present) {"
    text += "present = Add(x, past) y = Neg(present) }"
    stateful = site.compile("stateful", text, "--state=past=present")
    total = site.compile("total", "g (float[n] x) => (float[1] y) { y = ReduceSum(x) }")
    site.publish("unsigned", "never:good")
    secret = (site.folder / "reader.key").read_text()
    batching = {"max_batch_size": 4, "max_batch_time": 1}
    cases = [
        ({"uri": v1, "extra": {"trsut": trust}}, {}, "parameters.extra.trsut"),
        ({"uri": v1, "trust": trust}, {}, "parameters.trust belongs in parameters.extra"),
        ({"uri": v1, "extra": {"trust": []}}, {}, "holds no 'PUBLIC KEY'"),
        ({"uri": v1, "extra": {"trust": "absent.pub"}}, {}, "absent.pub"),
        ({"uri": v1, "extra": {"threads": -1}}, {}, "parameters.extra.threads"),
        ({"uri": v1, "extra": {"farm": site.endpoint}}, {}, "farm needs a 'tag'"),
        ({"uri": v1}, {"cache_enabled": True}, "cache_enabled"),
        ({"uri": str(site.folder / "forged.kiln"), "extra": {"trust": trust}}, {}, "forged.kiln"),
        ({"uri": str(site.folder / "arm.kiln")}, {}, "aarch64"),
        ({"uri": "absent.kiln"}, {}, "absent.kiln"),
        ({}, {}, "holds 0 bundles"),
        ({"uri": str(stateful)}, {}, "--state"),
        ({"uri": str(transposer)}, batching, "first dimension alone is open, and 'x_bool'"),
        ({"uri": str(total)}, batching, "'y' has the shape [1]"),
        ({"extra": site.following("never:good")}, {}, "not signed"),
        ({"extra": site.following("--help")}, {}, "there is no tag '--help'"),
        ({"extra": site.following("never:good") | {"key": secret}}, {}, "key names no file"),
    ]
    for parameters, settings, message in cases:
        name = f"model{next(NUMBERS)}"
        server.describe(name, parameters, **settings)
        assert message in (server.change("load", name) or ""), parameters
    assert "secret_key" not in server.log()


def test_the_small_package_serves_a_folder_as_under_kserve(site, tmp_path):
    """KServe mounts the model's files, and sets the rest in the environment."""
    shutil.copytree(ROOT / "python/kiln/runtime", tmp_path / "packages/kiln_runtime")
    shutil.copy(site.folder / "v1.kiln", tmp_path / "classifier.kiln")
    variables = {
        "PYTHONPATH": str(tmp_path / "packages"),
        "KILN_COMMAND": "",
        "MLSERVER_MODEL_IMPLEMENTATION": "kiln_runtime.mlserver.KilnModel",
        "MLSERVER_MODEL_NAME": "classifier",
        "MLSERVER_MODEL_URI": str(tmp_path),
        "MLSERVER_MODEL_EXTRA": json.dumps({"trust": str(site.folder / "release.pub")}),
    }
    with Server(tmp_path, 1, **variables) as server:
        server.wait_until_ready("/v2/models/classifier/ready")
        with Load(site, server, "classifier") as load:
            load.settle_on("v1")
        server.process.terminate()
        assert server.process.wait(120) == 0
    assert list((tmp_path / "tmp").iterdir()) == []
