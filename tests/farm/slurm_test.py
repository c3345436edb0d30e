"""`kiln cluster slurm` against Debian's slurmctld, slurmd and slurm-client."""

import getpass
import json
import os
import subprocess
import tempfile
from pathlib import Path

import pytest

from farm_processes import Farm, free_ports, until
from generated_models import write_fleet
from kiln_python import KILN, KilnError, compile_models

CONFIGURATION = """
ClusterName=kiln
SlurmctldHost=localhost(127.0.0.1)
SlurmctldPort={ports[0]}
SlurmdPort={ports[1]}
SlurmUser={user}
SlurmdUser={user}
AuthType=auth/none
CredType=cred/none
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SlurmdParameters=config_overrides
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
StateSaveLocation={folder}
SlurmdSpoolDir={folder}/spool
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd.pid
NodeName=localhost NodeAddr=127.0.0.1 CPUs=4 RealMemory=20000
PartitionName=night Nodes=ALL Default=YES State=UP
"""
AWKWARD = """it's "a" $HOME `id` #1 %j;"""


def slurm(*command):
    return subprocess.check_output(command, text=True).strip()


def field(job, name):
    lines = slurm("scontrol", "show", "job", job).splitlines()
    return next(x.split(name + "=")[1] for x in lines if name + "=" in x)


def await_end(job):
    until(lambda: not slurm("squeue", "--noheader", "--jobs", job), 120)


def causes_of_draining(log):
    events = [json.loads(x) for x in log.read_text().splitlines() if x.startswith("{")]
    assert events[-1]["event"] == "stopped"
    return [event["cause"] for event in events if event["event"] == "draining"]


@pytest.fixture
def folder():
    # Slurm keeps sockets in it, whose paths must be short.
    with tempfile.TemporaryDirectory(dir="/tmp") as name:
        yield Path(name)


@pytest.fixture
def farm(tmp_path, folder, monkeypatch):
    settings = CONFIGURATION.format(ports=free_ports(2), user=getpass.getuser(), folder=folder)
    (folder / "slurm.conf").write_text(settings)
    monkeypatch.setenv("SLURM_CONF", str(folder / "slurm.conf"))
    monkeypatch.setenv("PATH", os.environ["PATH"] + ":/usr/sbin")
    with Farm(tmp_path) as farm:
        farm.start("slurmctld", "-D")
        farm.start("slurmd", "-D", "-N", "localhost")
        until(lambda: slurm("sinfo", "--noheader", "--format=%T") == "idle", 60)
        farm.start_coordinator("--tries=1")
        yield farm
        slurm("scancel", "--name=kiln")
        until(lambda: not slurm("squeue", "--noheader"), 60)


def submit_workers(farm, *flags):
    return farm.kiln("cluster", "slurm", *farm.flags("host"), "-j1", *flags)


def test_a_fleet_builds_through_a_scancel_and_the_workers_leave(farm):
    fleet = write_fleet(farm.folder / "fleet", range(300), 1)
    build = farm.kiln("submit", "-q", fleet, *farm.flags())
    job = submit_workers(farm, "--workers=3", "--idle=3s")
    until(lambda: (now := farm.metrics())["kiln_workers"] == now["kiln_jobs_running"] == 3, 60)
    slurm("scancel", f"{job}_0")
    assert farm.metrics()["kiln_models_left"] > 0
    farm.kiln("wait", build, "-o", "remote", "--report=report.json", "-q", *farm.flags())
    await_end(job)
    causes = [causes_of_draining(farm.folder / f"kiln-{job}_{i}.log") for i in range(3)]
    assert causes == [["signal"], ["idle"], ["idle"]]
    assert field(f"{job}_1", "JobState").startswith("COMPLETED")

    local = compile_models(fleet, "-o", farm.folder / "local", "--store", farm.folder / "other")
    assert len(local["models"]) == 300
    for model in local["models"]:
        name = model["name"] + ".kiln"
        ours, theirs = (farm.folder / where / name for where in ("remote", "local"))
        assert ours.read_bytes() == theirs.read_bytes()


def test_workers_drain_before_their_wall_time_and_values_stay_text(farm):
    folder = farm.folder / AWKWARD
    folder.mkdir()
    (farm.folder / "host.key").rename(folder / "host.key")
    (folder / "kiln").symlink_to(KILN)
    job = farm.kiln(
        *("cluster", "slurm", "--workers=1", "--time=2m", "--drain=59s", "--partition=night"),
        *("--farm", farm.endpoint, "--key", folder / "host.key", "--kiln", folder / "kiln"),
        *("--logs", folder, "--sbatch=--comment=\\" + AWKWARD),
    )
    assert field(job, "MinMemoryNode").startswith("17G")
    assert field(job, "Comment").strip() == "\\" + AWKWARD
    await_end(job)
    assert field(job, "JobState").startswith("COMPLETED")
    assert causes_of_draining(folder / f"kiln-{job}_0.log") == ["signal"]


def test_sbatchs_refusal_is_shown(farm):
    with pytest.raises(KilnError, match=r"(?s)status 3: .*invalid partition.*did not take the job"):
        submit_workers(farm, "--workers=1", "--partition=day")
