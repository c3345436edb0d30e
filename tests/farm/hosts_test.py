"""A farm whose hosts have networks and disks of their own, as Linux namespaces."""

import json
import os
import signal
import subprocess
import time
import urllib.error
from pathlib import Path

import pytest

from farm_processes import Farm, until
from generated_models import Builder, write_fleet
from kiln_python import KILN, KilnError, compile_models

pytestmark = pytest.mark.skipif(
    subprocess.run(["unshare", "-rnm", "true"], check=False).returncode != 0,
    reason="this machine allows no user namespaces",
)


@pytest.fixture
def namespace():
    """Makes one with `unshare`, and returns the id of its process and the command to enter it."""
    holders = []

    def make(*flags, inside=()):
        command = [*inside, "unshare", *flags, "sh", "-c", "echo; exec cat"]
        holders.append(subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE))
        assert holders[-1].stdout.readline()
        pid = str(holders[-1].pid)
        return pid, [
            "nsenter",
            "-t",
            pid,
            "--preserve-credentials",
            "-U",
            "-n" if "-n" in flags else "-m",
        ]

    yield make
    for holder in holders:
        holder.communicate()


def ip(on, *commands):
    subprocess.run([*on, "ip", "-batch", "-"], input="\n".join(commands), text=True, check=True)


def test_a_build_survives_kills_and_a_partition(tmp_path, namespace):
    _, hub = namespace("-r", "-n")
    ip(hub, "link set lo up")
    hosts = []
    for i in range(3):
        pid, host = namespace("-n", inside=hub)
        ip(
            hub,
            f"link add to{i} type veth peer name eth netns {pid}",
            f"addr add 10.0.{i}.1/24 dev to{i}",
            f"link set to{i} up",
        )
        ip(
            host,
            f"addr add 10.0.{i}.2/24 dev eth",
            "link set eth up",
            f"route add default via 10.0.{i}.1",
        )
        hosts.append(host)
    fleet = write_fleet(tmp_path / "fleet", range(200), 1)

    with Farm(tmp_path) as farm:
        farm.endpoint = "tcp://10.0.0.1:7070"
        # The faults come so thick that they could take three tries from a sound job.
        serving = "--lease", "3s", "--tries", "6"
        coordinator = farm.start_coordinator(*serving, on=hub)
        build = farm.kiln("submit", fleet, *farm.flags(), on=hosts[0])
        waiting = farm.start(*hosts[0], KILN, "wait", build, "-o", "out", *farm.flags())
        workers = [farm.start_worker("-j", "2", on=host) for host in hosts[1:]]

        def after(models):
            def status():
                return json.loads(farm.kiln("status", build, "--json", *farm.flags(), on=hosts[0]))

            until(lambda: status()["succeeded"] >= models)
            assert status()["state"] == "running"

        after(10)
        for child in (
            Path(f"/proc/{workers[0].pid}/task/{workers[0].pid}/children").read_text().split()
        ):
            os.kill(int(child), signal.SIGKILL)
        after(25)
        workers[1].kill()
        farm.start_worker("-j", "2", on=hosts[2])
        after(40)
        coordinator.kill()
        coordinator = farm.start_coordinator(*serving, on=hub)
        after(60)
        ip(hub, "link set to1 down", "link set to2 down")
        until(
            lambda: any(
                "fell silent" in event["error"] for event in farm.events(coordinator, "try failed")
            )
        )
        ip(hub, "link set to1 up", "link set to2 up")
        after(100)
        ip(hub, "link set to0 down")
        time.sleep(1)
        coordinator.kill()
        farm.start_coordinator(*serving, on=hub)
        ip(hub, "link set to0 up")
        assert waiting.wait(600) == 0
        assert "no faults" in farm.kiln("store", "verify", "--store", farm.store)

    quiet = compile_models(fleet, "-o", tmp_path / "quiet", "--store", tmp_path / "other")["models"]
    assert len(quiet) == len(list((tmp_path / "out").iterdir())) == 200
    for model in quiet:
        bundle = Path(model["bundle"])
        assert bundle.read_bytes() == (tmp_path / "out" / bundle.name).read_bytes()


def test_kilns_own_commands_free_a_disk_that_another_program_keeps_filling(tmp_path, namespace):
    _, host = namespace("-r", "-m")
    (tmp_path / "disk").mkdir()
    subprocess.run(
        [*host, "mount", "-t", "tmpfs", "-o", "size=100m", "none", tmp_path / "disk"], check=True
    )
    on = [*host, "env", "-C", tmp_path]
    with Farm(tmp_path, on, "disk/store") as farm:

        def kiln(*arguments):
            return farm.kiln(*arguments, "--store", farm.store, on=on)

        def submit(seed, width):
            builder = Builder(seed)
            builder.save([1, width], builder.linear("x", width, width), tmp_path / "m.onnx")
            return kiln("submit", "m.onnx")

        builds = [submit(seed, 1700) for seed in range(3)]
        for command in [["status"], *(["cancel", build, "--forget"] for build in builds[:2])]:
            subprocess.run([*on, "sh", "-c", "cat /dev/zero >>disk/filler 2>&-"], check=False)
            kiln(*command)
        kiln("store", "gc")
        kiln("wait", builds[2], "-o", "out")
        submit(3, 500)
        assert "no faults" in kiln("store", "verify")


def test_a_full_disk_is_named_and_the_farm_recovers(tmp_path, namespace):
    pid, host = namespace("-r", "-m")
    (tmp_path / "disk").mkdir()
    subprocess.run(
        [*host, "mount", "-t", "tmpfs", "-o", "size=400m", "none", tmp_path / "disk"], check=True
    )
    filler = Path(f"/proc/{pid}/root{tmp_path}/disk/filler")
    on = [*host, "env", "-C", tmp_path]
    fleet = write_fleet(tmp_path / "fleet", range(4), 1)

    with Farm(tmp_path, on, "disk/store") as farm:
        coordinator = farm.start_coordinator(on=on)
        build = farm.kiln("submit", fleet, *farm.flags())
        until(lambda: farm.metrics()["kiln_jobs_waiting"] == 4)
        assert farm.get("/health") == "ok\n"
        with pytest.raises(OSError, match="No space"):
            filler.write_bytes(bytes(400 << 20))
        farm.start_worker("-j", "1")
        for restart in (True, False):
            until(lambda: "is full" in farm.kiln("status", build, *farm.flags()))
            with pytest.raises(KilnError, match=r"status 3: .*the disk of the store .* is full"):
                farm.kiln("submit", write_fleet(tmp_path / "more", range(4, 6), 1), *farm.flags())
            with pytest.raises(urllib.error.HTTPError, match="503"):
                farm.get("/health")
            if restart:
                coordinator.kill()
                farm.start_coordinator(on=on)

        filler.unlink()
        farm.kiln("wait", build, "-o", "out", "--timeout", "5m", *farm.flags())
        until(lambda: farm.metrics()["kiln_healthy"] == 1)
        assert "no faults" in farm.kiln("store", "verify", "--store", farm.store, on=on)
