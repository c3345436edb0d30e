"""Several coordinators on one real database and bucket."""

import signal
import sys
from pathlib import Path

import pytest

import failover
from farm_processes import until
from generated_models import write_fleet
from kiln_python import KILN
from tag_history import Operation, first_violation

sys.path.append(str(Path(__file__).parents[1] / "support"))
from engine_fixtures import QUICK, fetched, write_model
from proxy import Proxy

pytest_plugins = ["engine_fixtures"]


def test_the_checker_refuses_a_stale_read_and_a_rollback_that_happened_twice():
    moves = [Operation("move", 2 * i, 2 * i + 1, (name,)) for i, name in enumerate("abc")]
    back = Operation("rollback", 6, 9)
    assert first_violation([*moves, back, Operation("fetch", 7, 8, ("c",))]) is None
    assert first_violation([*moves, back, Operation("fetch", 7, 8, ("b",))]) is None
    for wrong in (Operation("fetch", 10, 11, ("c",)), Operation("list", 10, 11, ("a",))):
        assert first_violation([*moves, back, wrong]) == wrong


def test_nothing_is_lost_whatever_strikes_the_leader(farm):
    farm.move_in()
    farm.start_coordinators(2, *QUICK)
    farm.start_worker("-j", "2")
    users, seconds = failover.run_rounds(farm, len(failover.FAULTS), seed=1)
    assert set(seconds) == set(failover.FAULTS) and len(users.builds) >= len(seconds)
    assert int(farm.engines.sql(farm.database, "SELECT epoch FROM kiln_farm")) > len(seconds)


def test_a_standby_serves_the_latest_tag_and_honours_a_revocation(farm):
    bundles = {name: write_model(farm, name) for name in "ab"}
    farm.move_in()
    farm.start_coordinators(2, "--leader-lease", "1m")
    farm.start_worker("-j", "1")
    leader, standby = farm.leader(), farm.standby()
    farm.kiln("keys", "create", "server", "--role", "reader", "--store", leader.cache)
    at_standby = ["--farm", standby.endpoint, "--key", "server.key"]
    for name, bundle in bundles.items():
        farm.kiln("publish", f"{name}.kiln", "m:prod", *farm.flags())
        leader.process.send_signal(signal.SIGSTOP)
        assert fetched(farm, "m:prod", *at_standby) == bundle
        leader.process.send_signal(signal.SIGCONT)
    farm.kiln("keys", "revoke", "server", *farm.flags("admin"))
    assert "refused the key" in farm.run("fetch", "m:prod", "-o", "x.kiln", *at_standby).stderr
    assert (
        "is a standby, and the coordinator on"
        in farm.run("keys", "list", "--store", standby.cache).stderr
    )
    status, body = standby.get("/metrics")
    assert status == 200 and "kiln_leader 0" in body and farm.leader() is leader


def test_a_rolling_upgrade_behind_a_balancer_fails_no_build(farm):
    fleet = write_fleet(farm.folder / "fleet", range(60), 1)
    farm.move_in()
    farm.start_coordinators(2, "--leader-lease", "1m")
    with Proxy(farm.endpoint) as balancer:
        farm.endpoint = balancer.endpoint
        farm.start_worker("-j", "1")
        compiling = farm.start(KILN, "compile", fleet, "-o", "compiled", *farm.flags())
        build = farm.kiln("submit", fleet, *farm.flags())
        waiting = farm.start(KILN, "wait", build, "-o", "waited", *farm.flags())
        for models in (3, 10, 20):
            until(lambda: len(list(farm.folder.glob("compiled/*.kiln"))) >= models)  # noqa: B023
            leader = farm.leader()
            leader.process.terminate()
            assert leader.process.wait() == 0
            leader.start()
            leader.await_ready()
        assert (compiling.wait(300), waiting.wait(300)) == (0, 0), farm.log(compiling) + farm.log(
            waiting
        )
    farm.kiln("compile", fleet, "-o", "expected", "--store", "quiet")
    for bundle in (farm.folder / "expected").iterdir():
        for folder in ("compiled", "waited"):
            assert (farm.folder / folder / bundle.name).read_bytes() == bundle.read_bytes()


def test_the_database_refuses_the_commit_of_a_leader_whose_term_has_ended(farm):
    write_model(farm, "a")
    farm.move_in()
    # With so long a lease, the leader learns of the new term only from its next commit.
    farm.start_coordinators(1, "--leader-lease", "1h")
    leader = farm.leader()
    farm.kiln("publish", "a.kiln", "m:prod", *farm.flags())
    write_model(farm, "b")
    farm.engines.sql(farm.database, "UPDATE kiln_farm SET term = 7, leader = 'another'")
    rows = "SELECT sequence, (SELECT count(*) FROM kiln_rows) FROM kiln_farm"
    before, objects = farm.engines.sql(farm.database, rows), farm.objects()
    farm.start(KILN, "publish", "b.kiln", "m:prod", *farm.flags())
    [lost] = until(lambda: farm.events(leader.process, "lead lost"))
    assert lost["cause"] == "another coordinator has taken the lead"
    assert farm.engines.sql(farm.database, rows) == before
    assert objects.items() <= farm.objects().items()


@pytest.mark.parametrize("change", ["restored", "pruned", "damaged"])
def test_a_cache_that_cannot_follow_the_database_is_filled_again(farm, change):
    bundles = {name: write_model(farm, name) for name in "ab"}
    farm.move_in()
    farm.start_coordinators(1, *QUICK)
    [only] = farm.coordinators
    farm.kiln("publish", "a.kiln", "m:prod", *farm.flags())
    farm.engines.client("pg_dump", "--clean", "--file", farm.folder / "dump", farm.database)
    farm.kiln("publish", "b.kiln", "m:prod", *farm.flags())
    only.process.terminate()
    only.process.wait()
    if change == "restored":
        farm.engines.client("psql", "-q", "--file", farm.folder / "dump", farm.database)
    elif change == "pruned":
        farm.engines.sql(
            farm.database, "UPDATE kiln_farm SET sequence = sequence + 1, pruned = sequence + 1"
        )
    else:
        (only.cache / "db/CURRENT").write_text("MANIFEST-nothing\n")
    only.start()
    assert fetched(farm, "m:prod") == bundles["a" if change == "restored" else "b"]
    assert farm.events(only.process, "cache emptied")


def test_a_leader_goes_on_when_part_of_its_cache_is_removed_under_it(farm):
    farm.move_in()
    farm.start_coordinators(1, *QUICK)
    for part in ("blobs", "db"):
        bundle = write_model(farm, part)
        farm.leader().cache.joinpath(part).rename(farm.folder / part)
        farm.kiln("publish", f"{part}.kiln", "m:prod", *farm.flags())
        assert fetched(farm, "m:prod") == bundle
    assert len(farm.events(farm.leader().process, "cache emptied")) == 2


def test_the_folder_of_a_stopped_coordinator_takes_no_changes(farm):
    farm.start_coordinators(1, *QUICK)
    farm.coordinators[0].kill()
    done = farm.run(
        "keys", "create", "lost", "--role", "reader", "--store", farm.coordinators[0].cache
    )
    assert done.returncode == 3 and "only the cache" in done.stderr
    flags = ["--store", farm.store, "--listen", "tcp://127.0.0.1:0", *farm.engine_flags]
    done = farm.run("coordinator", *flags, on=farm.engines.with_credentials)
    assert done.returncode == 2 and "kiln store move" in done.stderr
    assert "admin" in farm.kiln("keys", "list", "--store", farm.store)
