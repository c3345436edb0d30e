"""What lies between a peer and its coordinator: proxies, names, and the limit on descriptors."""

import contextlib
import json
import socket
import subprocess
import urllib.error

import pytest
from tests.support.proxy import Proxy

from farm_processes import Farm, until
from kiln_python import KILN, KilnError

needs_namespaces = pytest.mark.skipif(
    subprocess.run(["unshare", "-rnm", "true"], check=False).returncode != 0,
    reason="this machine allows no user namespaces",
)


@pytest.fixture
def farm(tmp_path):
    with Farm(tmp_path) as farm:
        yield farm


def test_peers_wait_behind_a_proxy_and_a_wrong_key_is_still_named(farm):
    with Proxy() as proxy, Farm(farm.folder / "other"):
        through = ["--farm", proxy.endpoint, "--key"]
        worker = farm.start(KILN, "worker", "-j1", *through, "host.key")
        with pytest.raises(KilnError, match=r"the coordinator at \S+ does not answer"):
            farm.kiln("status", *through, "user.key")
        farm.start_coordinator()
        proxy.backend = farm.endpoint
        until(lambda: farm.events(worker, "connected"))
        for command in [["status"], ["worker", "-j1"]]:
            with pytest.raises(KilnError, match="the key may be for another farm"):
                farm.kiln(*command, *through, "other/user.key")


@needs_namespaces
@pytest.mark.parametrize(
    ("listen", "names"), [("127.0.0.1", ["four", "both"]), ("[::1]", ["six", "both"])]
)
def test_a_name_connects_in_either_family(farm, listen, names):
    (farm.folder / "hosts").write_text("127.0.0.1 four both\n::1 six both\n")
    script = "mount --bind hosts /etc/hosts && ip link set lo up && touch ready && exec sleep 1h"
    host = farm.start("unshare", "-rnm", "sh", "-c", script)
    until((farm.folder / "ready").exists, 60)
    on = ["nsenter", "-t", str(host.pid), "--preserve-credentials", "-U", "-n", "-m", "-w"]
    farm.endpoint = f"tcp://{listen}:7070"
    for name in names:
        farm.start(*on, KILN, "worker", "-j1", "--farm", f"tcp://{name}:7070", "--key", "host.key")

    def workers_seen_through(name):
        flags = ["--farm", f"tcp://{name}:7070", "--key", "user.key"]
        status = json.loads(farm.kiln("status", "--json", *flags, on=on))
        return sum(each["workers"] for each in status["workers"])

    for _ in range(2):
        coordinator = farm.start_coordinator(on=on)
        until(lambda: all(workers_seen_through(name) == len(names) for name in names), 60)
        coordinator.kill()
        coordinator.wait()


@contextlib.contextmanager
def connections(farm, count):
    address = ("127.0.0.1", int(farm.endpoint.split(":")[2]))
    with contextlib.ExitStack() as stack:
        for _ in range(count):
            stack.enter_context(socket.create_connection(address))
        yield


def health(farm):
    try:
        return farm.get("/health")
    except urllib.error.HTTPError as error:
        return f"{error.code} {error.read().decode()}"


def test_the_soft_limit_on_descriptors_does_not_count(farm):
    farm.start_coordinator(on=["prlimit", "--nofile=256:2048"])
    with connections(farm, 300):
        farm.kiln("status", *farm.flags())
        assert health(farm) == "ok\n"


def test_the_hard_limit_is_named_and_leaves_room_to_answer(farm):
    coordinator = farm.start_coordinator(on=["prlimit", "--nofile=256:256"])
    with connections(farm, 300):
        until(lambda: farm.events(coordinator, "short of descriptors"), 60)
        for _ in range(20):
            assert health(farm).startswith("503 nearly all of the 256 file descriptors")
        assert farm.metrics()["kiln_healthy"] == 0
        farm.kiln("status", "--store", farm.store)
        with contextlib.ExitStack() as stack, contextlib.chdir(farm.store):
            for _ in range(100):
                stack.enter_context(socket.socket(socket.AF_UNIX)).connect("coordinator.socket")
                assert health(farm).startswith("503")
    until(lambda: health(farm) == "ok\n", 60)
    farm.kiln("status", *farm.flags())
