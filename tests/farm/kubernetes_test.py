"""The manifests against a real kube-apiserver, and the units against systemd's own checker.

No kubelet runs here, so the containers' commands and probes run as plain processes.
"""

import json
import re
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from farm_processes import Farm, free_ports, until
from kiln_python import KILN

PROGRAMS = Path(sys.executable).parent
CLUSTER = Path("tools/cluster").absolute()
MANIFESTS = (CLUSTER / "kubernetes/kustomization.yaml").resolve().parent


@pytest.fixture(scope="module")
def kubectl(tmp_path_factory):
    folder = tmp_path_factory.mktemp("kubernetes")
    store, peers, port = free_ports(3)
    (folder / "tokens.csv").write_text("secret,admin,1,system:masters\n")
    subprocess.run([PROGRAMS / "openssl", "genrsa", "-out", folder / "accounts.pem"], check=True)

    def run(*arguments, given=None):
        command = [PROGRAMS / "kubectl", f"--server=https://127.0.0.1:{port}", "--token=secret"]
        command += [f"--certificate-authority={folder}/apiserver.crt", "--kubeconfig=/dev/null"]
        command += [f"--cache-dir={folder}", "--namespace=kiln", "--warnings-as-errors"]
        return subprocess.run([*command, *arguments], input=given, capture_output=True, text=True)

    with Farm(folder) as processes:
        processes.start(
            PROGRAMS / "etcd",
            f"--listen-client-urls=http://127.0.0.1:{store}",
            f"--advertise-client-urls=http://127.0.0.1:{store}",
            f"--listen-peer-urls=http://127.0.0.1:{peers}",
        )
        processes.start(
            PROGRAMS / "kube-apiserver",
            f"--etcd-servers=http://127.0.0.1:{store}",
            *("--bind-address=127.0.0.1", f"--secure-port={port}", f"--cert-dir={folder}"),
            *("--advertise-address=127.0.0.1", "--endpoint-reconciler-type=none"),
            *("--token-auth-file=tokens.csv", "--service-cluster-ip-range=10.96.0.0/24"),
            *("--service-account-issuer=kiln", "--service-account-key-file=accounts.pem"),
            "--service-account-signing-key-file=accounts.pem",
        )
        until(lambda: run("get", "--raw=/readyz").returncode == 0, 120)
        applied = run("apply", "--validate=strict", "--kustomize", MANIFESTS)
        assert applied.returncode == 0, applied.stderr
        assert run("create", "serviceaccount", "default").returncode == 0
        yield run


def stored(kubectl, name):
    return json.loads(kubectl("get", name, "--output=json").stdout)["spec"]


@pytest.mark.parametrize("owner", ["statefulset/coordinator", "deployment/workers"])
def test_the_pods_are_admitted_as_restricted(kubectl, owner):
    spec = stored(kubectl, owner)
    pod = {"apiVersion": "v1", "kind": "Pod", **spec["template"]}
    pod["metadata"]["name"] = "one"
    for claim in spec.get("volumeClaimTemplates", []):
        volume = {"name": claim["metadata"]["name"], "persistentVolumeClaim": {"claimName": "c"}}
        pod["spec"]["volumes"].append(volume)

    def refusal():
        return kubectl("create", "--dry-run=server", "-f-", given=json.dumps(pod)).stderr

    assert refusal() == ""
    pod["spec"]["securityContext"]["runAsUser"] = 0
    assert "violates PodSecurity" in refusal()


def test_the_containers_commands_make_a_farm_that_passes_its_probes(kubectl, tmp_path):
    coordinator, worker = (
        stored(kubectl, name)["template"]["spec"]["containers"][0]
        for name in ("statefulset/coordinator", "deployment/workers")
    )
    farm_port, http_port = free_ports(2)
    here = {"/tmp/": f"{tmp_path}/", "/var/lib/kiln": str(tmp_path), "$(CPUS)": "1"}
    here |= {"/etc/kiln/worker.key": "host.key", "0.0.0.0:9090": f"127.0.0.1:{http_port}"}
    here |= dict.fromkeys(["0.0.0.0:7070", "coordinator:7070"], f"127.0.0.1:{farm_port}")

    def local(words):
        for old, new in here.items():
            words = [word.replace(old, new) for word in words]
        return words

    def ready():
        return subprocess.run(local(worker["readinessProbe"]["exec"]["command"])).returncode == 0

    with Farm(tmp_path) as farm:
        farm.http = f"http://127.0.0.1:{http_port}"
        pool = farm.start(KILN, *local(worker["args"]))
        until(lambda: farm.events(pool, "started"))
        assert not ready()
        server = farm.start(KILN, *local(coordinator["args"]))
        until(lambda: farm.events(server, "listening") and ready())
        for probe in ("startupProbe", "livenessProbe", "readinessProbe"):
            assert farm.get(coordinator[probe]["httpGet"]["path"])
        scaled_on = {
            x["object"]["metric"]["name"] for x in stored(kubectl, "hpa/workers")["metrics"]
        }
        assert "kiln_jobs_waiting" in scaled_on and scaled_on <= farm.metrics().keys()
        pool.send_signal(signal.SIGTERM)
        assert pool.wait() == 0 and not ready()


def test_the_overlay_runs_two_coordinators_on_caches_under_a_budget(kubectl):
    # A StatefulSet's claims cannot change, so the overlay goes into a namespace of its own.
    built = kubectl("kustomize", MANIFESTS.parent / "kubernetes-standbys").stdout
    renamed = built.replace("namespace: kiln", "namespace: two").replace(
        "\n  name: kiln\n", "\n  name: two\n"
    )

    def two(*arguments, given=None):
        return kubectl("--namespace=two", *arguments, given=given)

    applied = two("apply", "--validate=strict", "-f-", given=renamed)
    assert applied.returncode == 0, applied.stderr
    assert two("create", "serviceaccount", "default").returncode == 0
    spec, budget = stored(two, "statefulset/coordinator"), stored(two, "pdb/coordinator")
    pod = {"apiVersion": "v1", "kind": "Pod", **spec["template"]}
    pod["metadata"]["name"] = "one"
    assert two("create", "--dry-run=server", "-f-", given=json.dumps(pod)).stderr == ""
    assert (
        spec["replicas"] == 2 and budget["minAvailable"] == 1 and "volumeClaimTemplates" not in spec
    )
    assert budget["selector"]["matchLabels"].items() <= pod["metadata"]["labels"].items()
    assert not stored(two, "service/coordinator").get("publishNotReadyAddresses")
    [container] = pod["spec"]["containers"]
    assert container["readinessProbe"]["httpGet"]["path"] == "/ready"
    assert container["livenessProbe"]["httpGet"]["path"] == "/metrics"
    settings = two(
        "get", "configmap", container["envFrom"][0]["configMapRef"]["name"], "--output=json"
    )
    variables = json.loads(settings.stdout)["data"]
    words = [re.sub(r"\$\((\w+)\)", lambda x: variables[x[1]], word) for word in container["args"]]
    # The command takes every flag, and gets as far as the mounted secret.
    done = subprocess.run(
        [KILN, *words],
        capture_output=True,
        text=True,
        env={"AWS_ACCESS_KEY_ID": "a", "AWS_SECRET_ACCESS_KEY": "b"},
    )
    assert done.stderr == "kiln: --farm-secret: there is no such file\n"


def test_the_image_has_this_version(kubectl):
    image = stored(kubectl, "deployment/workers")["template"]["spec"]["containers"][0]["image"]
    version = subprocess.check_output([KILN, "--version"], text=True)
    assert version.startswith(image.replace(":", " ") + ", compiler ")


@pytest.mark.parametrize("name", ["kiln-coordinator.service", "kiln-worker.service"])
def test_systemd_takes_the_unit(name, tmp_path):
    text = (CLUSTER / "systemd" / name).read_text()
    (tmp_path / name).write_text(text.replace("/opt/kiln/bin/kiln", str(KILN)))
    done = subprocess.run(["systemd-analyze", "verify", tmp_path / name], capture_output=True)
    assert (done.returncode, done.stderr) == (0, b"")
