"""Remote caches, against nginx and SeaweedFS."""

import base64
import hashlib
import json
import os
import re
import socket
import subprocess
import uuid
from types import SimpleNamespace

import pytest
from google.protobuf import descriptor_pb2, message_factory

import cache_servers
from farm_processes import Farm, until
from generated_models import write_fleet
from kiln_python import KILN

WRITE = ["--remote-write", "--signing-key", "ci.pem"]
READ = ["--remote-trust", "ci.pub"]


def kiln(*arguments, status=0):
    done = subprocess.run([KILN, *arguments], capture_output=True, text=True, check=False)
    assert done.returncode == status, done.stderr
    return done


def cold_compile(url, *flags, store=None):
    """With an empty store, unless one is named."""
    remote = ["--remote-cache", url] if url else []
    store = store or uuid.uuid4().hex[:8]
    done = kiln("compile", "fleet", "--store", store, "--report", "report.json", *remote, *flags)
    with open("report.json") as file:
        report = json.load(file)
    return SimpleNamespace(
        **report["kernels"],
        warnings=[line for line in done.stderr.splitlines() if "warning" in line],
        digests=[model["bundle_digest"] for model in report["models"]],
        keys=sorted({kernel["key"] for model in report["models"] for kernel in model["kernels"]}),
    )


@pytest.fixture(autouse=True)
def _workspace(tmp_path, monkeypatch):
    cache_servers.programs()
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))
    for name in [name for name in os.environ if re.match("AWS_|.*_proxy$", name, re.IGNORECASE)]:
        monkeypatch.delenv(name)
    write_fleet(tmp_path / "fleet", range(2), 1)
    kiln("keys", "signing", "ci")


@pytest.fixture(scope="module")
def s3(tmp_path_factory):
    with cache_servers.seaweed(tmp_path_factory.mktemp("s3")) as server:
        yield server


@pytest.fixture
def bucket(s3, monkeypatch):
    for name, value in s3.environment.items():
        monkeypatch.setenv(name, value)
    prefix = uuid.uuid4().hex + " site+1"
    path = prefix.replace(" ", "%20").replace("+", "%2B")
    return SimpleNamespace(
        url=f"s3://cache/{prefix}",
        read=lambda name: s3.read(f"{path}/{name}"),
        write=lambda name, data: s3.write(f"{path}/{name}", data),
    )


@pytest.fixture
def web(tmp_path):
    files = tmp_path / "web/files"
    with cache_servers.nginx(tmp_path / "web") as url:
        yield SimpleNamespace(
            url=url,
            files=files,
            read=lambda name: (files / name).read_bytes(),
            write=lambda name, data: (files / name).write_bytes(data),
        )


@pytest.fixture(params=["web", "bucket"])
def tier(request):
    return request.getfixturevalue(request.param)


def action_result(data):
    """Parses the fields that remote_execution.proto gives an ActionResult's output files."""
    kind = descriptor_pb2.FieldDescriptorProto
    file = descriptor_pb2.FileDescriptorProto(name="remote.proto", syntax="proto3")
    digest, output, result = (
        file.message_type.add(name=name) for name in ("Digest", "OutputFile", "ActionResult")
    )
    digest.field.add(name="hash", number=1, type=kind.TYPE_STRING)
    digest.field.add(name="size_bytes", number=2, type=kind.TYPE_INT64)
    output.field.add(name="path", number=1, type=kind.TYPE_STRING)
    output.field.add(name="digest", number=2, type_name=".Digest")
    result.field.add(
        name="output_files", number=2, type_name=".OutputFile", label=kind.LABEL_REPEATED
    )
    return message_factory.GetMessages([file])["ActionResult"].FromString(data)


def test_tuning_records_and_pinned_sets_travel(tier):
    def tuning(*flags):
        result = cold_compile(tier.url, *READ, *flags)
        with open("report.json") as file:
            return json.load(file)["tuning"], result

    # Among all these kernels, some schedule beats the rules.
    remote = ["--remote-cache", tier.url, *WRITE]
    for _ in range(20):
        kiln("tune", "fleet", "--budget=3s", "--store=tuner", "--report=tuned.json", *remote)
        with open("tuned.json") as file:
            digest = json.load(file)["tuning"]
        if digest != "none":
            break
    assert digest != "none"
    latest, taken = tuning()
    assert (latest, taken.compiled, taken.warnings) == (digest, 0, [])
    assert taken.digests == cold_compile("", store="tuner").digests
    pinned, again = tuning("--tuning", digest)
    assert (pinned, again.compiled, again.digests) == (digest, 0, taken.digests)
    assert tuning("--tuning=none")[0] == "none"


def test_a_second_store_compiles_nothing(tier):
    first = cold_compile(tier.url, *WRITE)
    second = cold_compile(tier.url, *READ)
    assert (first.compiled, first.warnings) == (first.distinct, [])
    assert (second.compiled, second.warnings, second.digests) == (0, [], first.digests)
    for key in first.keys:
        [output] = action_result(tier.read(f"ac/{key}")).output_files
        blob = tier.read(f"cas/{output.digest.hash}")
        assert (hashlib.sha256(blob).hexdigest(), len(blob)) == (
            output.digest.hash,
            output.digest.size_bytes,
        )


@pytest.mark.parametrize("fault", ["damaged", "forged", "swapped", "garbage"])
def test_a_tampered_entry_is_refused_and_rebuilt(tier, fault):
    first = cold_compile(tier.url, *WRITE)
    entry = f"ac/{first.keys[0]}"
    result = action_result(tier.read(entry))
    digest = result.output_files[0].digest
    blob = bytearray(tier.read(f"cas/{digest.hash}"))
    blob[len(blob) // 2] ^= 1
    if fault == "forged":
        digest.hash = hashlib.sha256(blob).hexdigest()
    tier.write(f"cas/{digest.hash}", bytes(blob))
    other = {"swapped": tier.read(f"ac/{first.keys[1]}"), "garbage": b"<html>Sign in</html>"}
    tier.write(entry, other.get(fault, result.SerializeToString()))

    second = cold_compile(tier.url, *WRITE)
    assert (second.compiled, second.digests) == (1, first.digests)
    assert len(second.warnings) == 1 and "refused" in second.warnings[0]
    assert cold_compile(tier.url, *READ).compiled == 0


def test_it_is_read_only_unless_asked_and_holds_only_kernels(web):
    cold_compile(web.url, "--signing-key", "ci.pem", store="warm")
    assert list(web.files.iterdir()) == []
    warm = cold_compile(web.url, *WRITE, store="warm")
    assert warm.compiled == 0
    assert sorted(path.name for path in (web.files / "ac").iterdir()) == warm.keys
    assert len(list((web.files / "cas").iterdir())) == len(warm.keys)


def test_only_trusted_keys_count(web):
    kiln("keys", "signing", "other")
    cold_compile(web.url, *WRITE)
    stranger = cold_compile(web.url, "--remote-trust", "other.pub")
    assert (stranger.compiled, len(stranger.warnings)) == (stranger.distinct, 1)
    assert "--remote-trust" in kiln("compile", "fleet", "--remote-cache", web.url, status=2).stderr


@pytest.mark.parametrize("trouble", ["down", "silent", "failing"])
def test_trouble_costs_one_warning(trouble, tmp_path):
    with socket.socket() as server, cache_servers.nginx(tmp_path / "web", "return 503;") as failing:
        server.bind(("127.0.0.1", 0))
        if trouble == "silent":
            server.listen()
        url = failing if trouble == "failing" else f"http://127.0.0.1:{server.getsockname()[1]}"
        troubled = cold_compile(url, *WRITE)
    assert (troubled.digests, len(troubled.warnings)) == (cold_compile("").digests, 1)


def test_tls_and_passwords(tmp_path):
    (tmp_path / "users").write_text("ci:{PLAIN}p@ss\n")
    login = f"auth_basic kiln; auth_basic_user_file {tmp_path}/users;"
    with cache_servers.nginx(tmp_path / "web", login, tls=True) as url:
        authority = ["--remote-ca", "web/server.crt"]
        with_password = url.replace("://", "://ci:p%40ss@")
        [warning] = cold_compile(with_password, *WRITE).warnings
        assert "certificate" in warning and "p%40ss" not in warning and "p@ss" not in warning
        assert "401" in cold_compile(url, *WRITE, *authority).warnings[0]
        assert cold_compile(with_password, *WRITE, *authority).warnings == []
        header = "Authorization: Basic " + base64.b64encode(b"ci:p@ss").decode()
        assert cold_compile(url, *READ, *authority, "--remote-header", header).compiled == 0
        (tmp_path / ".netrc").write_text("machine 127.0.0.1 login ci password p@ss\n")
        assert cold_compile(url, *READ, *authority).compiled == 0


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_aws_profiles(bucket, tmp_path, monkeypatch, newline):
    cold_compile(bucket.url, *WRITE)
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "wrong")
    assert "403" in cold_compile(bucket.url, *READ).warnings[0]
    (tmp_path / ".aws").mkdir()
    (tmp_path / ".aws/config").write_text(
        "[default]\ns3 =\n  use_dualstack_endpoint = false\n[profile ml.ci]\n"
        f"# Ours\nregion=eu-west-1\nendpoint_url = {os.environ['AWS_ENDPOINT_URL']}\n",
        newline=newline,
    )
    (tmp_path / ".aws/credentials").write_text(
        "[default]\naws_access_key_id = other\n\n[ml.ci]\n"
        f"aws_access_key_id = {cache_servers.ACCESS_KEY}\n"
        f"aws_secret_access_key = {cache_servers.SECRET_KEY}\n",
        newline=newline,
    )
    # The endpoint stays in the environment too, so that no fault sends a request off this machine.
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")
    monkeypatch.setenv("AWS_PROFILE", "ml.ci")
    assert cold_compile(bucket.url, *READ).compiled == 0


def test_a_missing_bucket_is_named(bucket):
    [warning] = cold_compile(bucket.url.replace("//cache/", "//absent/"), *READ).warnings
    assert "NoSuchBucket" in warning


def test_a_farm_has_a_remote_tier(web, tmp_path):
    keys = cold_compile("").keys
    for name, flags in [("first", WRITE), ("second", READ)]:
        with Farm(tmp_path, store=name) as farm:
            farm.start_coordinator("--remote-cache", web.url, *flags)
            farm.start_worker()
            farm.kiln("compile", "fleet", "--report", "report.json", *farm.flags())
            compiled = json.loads((tmp_path / "report.json").read_text())["kernels"]["compiled"]
            until(lambda: len(list(web.files.glob("ac/*"))) == len(keys), 30)
        assert compiled == (len(keys) if name == "first" else 0)
        for key in tmp_path.glob("*.key"):
            key.unlink()


def test_weights_travel_when_asked(tier, tmp_path):
    digest = cold_compile("").digests[0]
    publish = ["publish", "bundles/m0.kiln", "m:v1", "--store", "here", "--remote-cache", tier.url]
    fetch = [
        "fetch",
        digest,
        "-o",
        "got.kiln",
        "--store",
        "there",
        "--remote-cache",
        tier.url,
        *READ,
    ]
    assert "--remote-weights" in kiln(*publish, status=2).stderr
    assert "nor has the remote cache" in kiln(*fetch, status=1).stderr
    kiln(*publish, "--remote-weights", "--signing-key", "ci.pem")
    kiln(*fetch)
    assert hashlib.sha256((tmp_path / "got.kiln").read_bytes()).hexdigest() == digest


def test_signatures_are_those_of_openssl(tmp_path):
    def openssl(words):
        subprocess.run([cache_servers.programs() / "openssl", *words.split()], check=True)

    openssl("genpkey -algorithm ed25519 -out theirs.pem")
    openssl("pkey -in theirs.pem -pubout -out theirs.pub")
    cold_compile("")
    kiln("sign", "bundles/m0.kiln", "--signing-key", "theirs.pem", "-o", "signed.kiln")
    kiln("inspect", "signed.kiln", "--trust", "theirs.pub")
    signed = (tmp_path / "signed.kiln").read_bytes()
    (tmp_path / "message").write_bytes(b"kiln bundle\n" + hashlib.sha256(signed[:-96]).digest())
    openssl("pkeyutl -sign -rawin -inkey theirs.pem -in message -out signature")
    assert (tmp_path / "signature").read_bytes() == signed[-64:]
