"""A coordinator on real PostgreSQL and SeaweedFS: links, outages, secrets and moving a store."""

import http.server
import json
import shutil
import signal
import tarfile
import threading
import time
import urllib.error
import urllib.request
from contextlib import contextmanager
from pathlib import Path

import pytest
import tomllib
from engine_fixtures import QUICK, built, fetched, taken, write_model

from cache_servers import programs
from engine_servers import BUCKET, PASSWORD
from farm_processes import DIRECT, until
from generated_models import write_perceptron
from kiln_python import KILN
from shared_farm import Coordinator

pytest_plugins = ["engine_fixtures"]


def carried(farm):
    """Returns the size of all the leader's messages, once its metrics have caught up."""
    time.sleep(0.6)
    metrics = farm.leader().metrics()
    return metrics["kiln_received_bytes_total"] + metrics["kiln_sent_bytes_total"]


def status_of(request):
    try:
        with DIRECT.open(request) as response:
            return response.status, response.read()
    except urllib.error.HTTPError as error:
        return error.code, b""


@contextmanager
def web_proxy(change=lambda body: body):
    """Yields the words that send a command's HTTP through it, and the list of its requests."""
    seen = []

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            body = self.rfile.read(int(self.headers.get("Content-Length", 0))) or None
            headers = {
                k: v
                for k, v in self.headers.items()
                if k.lower().startswith(("content-", "x-amz-"))
            }
            request = urllib.request.Request(
                self.path, body and change(body), headers, method=self.command
            )
            status, answer = status_of(request)
            seen.append((request, status))
            self.send_response(status)
            self.send_header("Content-Length", str(len(answer)))
            self.end_headers()
            self.wfile.write(answer)

        do_PUT = do_GET

        def log_message(self, *_):
            pass

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield ["env", f"http_proxy=http://127.0.0.1:{server.server_port}"], seen
        server.shutdown()


def test_weights_pass_the_coordinator_by(farm):
    bundle = write_model(farm, "a", 2500)
    farm.kiln(
        "keys",
        "create",
        "runner",
        "--role",
        "worker",
        "--trusted-by",
        "default",
        "--store",
        farm.store,
    )
    farm.move_in()
    farm.start_coordinators(1)
    worker = farm.start(KILN, "worker", "-j", "1", "--run", "host", *farm.flags("runner"))
    assert built(farm, farm.kiln("submit", "a.onnx", *farm.flags())) == bundle
    farm.kiln("publish", "a.kiln", "m:prod", *farm.flags())
    assert fetched(farm, "m:prod") == bundle
    farm.kiln("compile", "a.onnx", "-o", "c.kiln", "--check", "--run-on", "worker", *farm.flags())
    assert carried(farm) < len(bundle) / 100
    assert farm.leader().metrics()['kiln_jobs_started_total{kind="trial"}'] > 0
    assert not farm.events(worker, "bucket unreachable")
    assert sum(x.stat().st_size for x in farm.leader().cache.glob("blobs/*/*")) < len(bundle) / 100


def test_the_coordinator_relays_for_a_host_that_cannot_reach_the_bucket(farm):
    bundle = write_model(farm, "a")
    farm.move_in()
    farm.start_coordinators(1)
    outside = ["env", "http_proxy=http://127.0.0.1:9"]
    for command in (["publish", "a.kiln", "m:prod"], ["fetch", "m:prod", "-o", "f.kiln"]):
        done = farm.run(*command, *farm.flags(), on=outside)
        assert done.returncode == 0 and done.stderr.count("travel through the coordinator") == 1
    assert taken(farm, "f.kiln") == fetched(farm, "m:prod") == bundle
    assert carried(farm) > 2 * len(bundle)


def test_a_link_takes_only_the_offered_bytes_and_opens_only_its_object(farm):
    bundle = write_model(farm, "a")
    farm.move_in()
    farm.start_coordinators(1)
    with web_proxy(lambda body: bytes([body[0] ^ 1]) + body[1:]) as (through, seen):
        done = farm.run("publish", "a.kiln", "m:prod", *farm.flags(), on=through)
    assert done.returncode == 0 and "HTTP status 400" in done.stderr
    assert {status for _, status in seen} == {400}
    put = seen[0][0]
    longer = urllib.request.Request(put.full_url, put.data + b"!", method="PUT")
    assert status_of(longer)[0] == status_of(put.full_url)[0] == 403

    with web_proxy() as (through, seen):
        farm.kiln("fetch", "m:prod", "-o", "f.kiln", *farm.flags(), on=through)
    assert taken(farm, "f.kiln") == bundle
    (path, query), (other, _) = (request.full_url.split("?") for request, _ in seen[:2])
    assert "X-Amz-Expires=300" in query and status_of(f"{path}?{query}")[0] == 200
    for url in (path, f"{other}?{query}", f"{path}?{query.replace('Expires=300', 'Expires=900')}"):
        assert status_of(url)[0] == 403


def test_a_team_learns_nothing_of_the_chunks_of_another(farm):
    write_model(farm, "a")
    farm.kiln(
        "keys", "create", "rival", "--role", "submitter", "--team", "rival", "--store", farm.store
    )
    farm.move_in()
    farm.start_coordinators(1)
    first = farm.run("publish", "a.kiln", "m:prod", *farm.flags())
    assert (
        "has no bundle"
        in farm.run("fetch", first.stdout.strip(), "-o", "x.kiln", *farm.flags("rival")).stderr
    )
    theirs = farm.objects()
    with web_proxy() as (through, seen):
        assert (
            farm.run("publish", "a.kiln", "m:prod", *farm.flags("rival"), on=through).stderr
            == first.stderr
        )
        farm.kiln("fetch", "m:prod", "-o", "x.kiln", *farm.flags("rival"), on=through)
    assert seen and not any(
        Path(name).name[:64] in request.full_url for name in theirs for request, _ in seen
    )
    farm.kiln("tag", "remove", "m:prod", *farm.flags("rival"))
    farm.kiln("store", "gc", "--limit", "1", *farm.flags("admin"))
    assert farm.objects() == theirs


@pytest.mark.parametrize("found_by", ["verify", "fetch"])
def test_a_lost_object_is_named_and_sending_it_again_mends_it(farm, found_by):
    bundle = write_model(farm, "a")
    farm.move_in()
    farm.start_coordinators(2)
    farm.kiln("publish", "a.kiln", "m:prod", *farm.flags())
    objects = farm.objects()
    largest = max(objects, key=objects.get)
    if found_by == "verify":
        farm.engines.s3.remove(largest)
    else:
        farm.engines.s3.write(largest, bytes(objects[largest]))
        standby_first = [
            "--farm",
            f"{farm.standby().endpoint},{farm.endpoint}",
            "--key",
            "user.key",
        ]
        assert (
            "publish it again" in farm.run("fetch", "m:prod", "-o", "x.kiln", *standby_first).stderr
        )
    done = farm.run("store", "verify", *farm.flags("admin"))
    assert (
        done.returncode == 1 and "the tag m:prod has lost its bundle" in done.stdout + done.stderr
    )
    farm.kiln("publish", "a.kiln", "m:prod", *farm.flags())
    assert fetched(farm, "m:prod") == bundle


def test_work_waits_for_the_database_and_prometheus_tells(farm):
    bundle = write_model(farm, "a")
    farm.move_in()
    farm.start_coordinators(2, *QUICK)
    farm.start_worker("-j", "1")
    rules = Path("tools/cluster/prometheus/alerts.yaml").absolute()
    targets = [f"{each.host.address}:9090" for each in farm.coordinators]
    settings = {
        "global": {"scrape_interval": "1s", "evaluation_interval": "1s"},
        "rule_files": [str(rules)],
        "scrape_configs": [{"job_name": "kiln", "static_configs": [{"targets": targets}]}],
    }
    (farm.folder / "prometheus.yml").write_text(json.dumps(settings))
    farm.start(programs() / "prometheus", "--web.listen-address=127.0.0.1:9099")

    def alerts():
        try:
            [group] = json.loads(status_of("http://127.0.0.1:9099/api/v1/rules")[1])["data"][
                "groups"
            ]
        except (OSError, ValueError):
            return None
        if all(rule["health"] == "ok" for rule in group["rules"]):
            return {rule["name"] for rule in group["rules"] if rule["alerts"]}
        return None

    until(lambda: alerts() == set(), 60)
    farm.engines.crash_database()
    try:
        until(
            lambda: all(
                "the database 10.9.0.1/farm" in x.get("/health")[1] for x in farm.coordinators
            )
        )
        assert {each.get("/health")[0] for each in farm.coordinators} == {503}
        assert {each.get("/ready")[0] for each in farm.coordinators} == {200}
        until(lambda: alerts() == {"KilnEngineIsAway", "KilnHasNoLeader"}, 60)
        commands = (
            ["submit", "a.onnx"],
            ["publish", "a.kiln", "m:prod"],
            ["compile", "a.onnx", "-o", "c.kiln"],
        )
        waiting = [farm.start(KILN, *command, *farm.flags()) for command in commands]
        until(lambda: all("waiting, because the database" in farm.log(each) for each in waiting))
        late = farm.run("fetch", "m:prod", "-o", "x.kiln", "--timeout", "1s", *farm.flags())
        assert late.returncode == 3 and "the time is up, and the database" in late.stderr
        farm.coordinators[0].kill(lose_disk=True)
        farm.coordinators[0].start()
        until(lambda: "the database" in farm.coordinators[0].get("/health")[1])
        assert farm.coordinators[0].get("/ready")[0] == 503
    finally:
        farm.engines.start_database()
    assert [each.wait(60) for each in waiting] == [0, 0, 0]
    assert fetched(farm, "m:prod") == taken(farm, "c.kiln") == bundle
    until(lambda: alerts() == set(), 60)


def test_only_work_that_needs_the_bucket_waits_for_it(farm):
    bundles = {name: write_model(farm, name) for name in "ab"}
    farm.move_in()
    farm.start_coordinators(1, *QUICK)
    farm.start_worker("-j", "1")
    leader = farm.leader()
    farm.kiln("publish", "a.kiln", "m:v1", *farm.flags())
    with leader.host.cut_from(BUCKET):
        submitting = farm.start(KILN, "submit", "b.onnx", *farm.flags())
        until(lambda: "waiting, because the bucket s3://cache/" in farm.log(submitting))
        until(lambda: leader.get("/health")[0] == 503 and "the bucket" in leader.get("/health")[1])
        farm.kiln("tag", "move", "m:prod", "m:v1", *farm.flags())
        farm.kiln("compile", "b.onnx", "-o", "c.kiln", *farm.flags())
        assert taken(farm, "c.kiln") == bundles["b"] and submitting.poll() is None
        until(lambda: leader.metrics()["kiln_entries_unwritten"] > 0)
    assert submitting.wait(60) == 0
    until(
        lambda: leader.get("/health")[0] == 200 and leader.metrics()["kiln_entries_unwritten"] == 0
    )
    assert not farm.events(leader.process, "lead lost")
    # The kernels that were compiled meanwhile have been written through.
    farm.kiln("tag", "move", "m:old", "m:v1", *farm.flags())
    leader.kill(lose_disk=True)
    leader.start()
    farm.kiln("compile", "a.onnx", "-o", "c.kiln", "--print-ir", "changed", *farm.flags())
    assert taken(farm, "c.kiln") == fetched(farm, "m:prod") == bundles["a"]
    until(lambda: leader.metrics()['kiln_jobs_started_total{kind="link"}'] == 1)
    assert leader.metrics()['kiln_jobs_started_total{kind="compile"}'] == 0


def test_a_wrong_bucket_is_an_outage_and_no_loss(farm):
    bundle = write_model(farm, "a")
    farm.kiln("publish", "a.kiln", "m:prod", "--store", farm.store)
    farm.move_in()
    right, farm.engine_flags[1] = farm.engine_flags[1], "s3://cache/elsewhere"
    farm.start_coordinators(1, *QUICK)
    until(lambda: "so it is not this farm's" in farm.leader().get("/health")[1])
    verifying = farm.start(KILN, "store", "verify", *farm.flags("admin"))
    until(lambda: "waiting, because the bucket" in farm.log(verifying))
    farm.leader().kill()
    farm.engine_flags[1] = right
    farm.start_coordinators(1, *QUICK)
    assert verifying.wait(60) == 0 and fetched(farm, "m:prod") == bundle


def farm_key(farm, name):
    return tomllib.loads((farm.folder / f"{name}.key").read_text())["farm_key"]


def test_the_database_does_not_give_the_farm_away(farm):
    farm.move_in()
    public = farm_key(farm, "user").encode()
    # In a store of its own, the secret key follows the public one.
    assert public in (farm.store / "records/journal").read_bytes()
    assert public.hex() not in farm.engines.client("pg_dump", farm.database)

    def refusal(*flags, variables=()):
        words = ["coordinator", "--store", "cache", "--listen", "tcp://127.0.0.1:0", *flags]
        done = farm.run(*words, on=[*farm.engines.with_credentials, *variables])
        assert done.returncode == 2 and PASSWORD not in done.stderr and "hunter" not in done.stderr
        return done.stderr

    (farm.folder / "other").write_text("x" * 64)
    blobs, url, secret = farm.blobs, farm.engine_flags[3], farm.engine_flags[4:]
    assert "not the secret" in refusal(*farm.engine_flags[:-1], "other")
    assert "no such file" in refusal(*farm.engine_flags[:-1], "hunter" * 10)
    assert "needs --farm-secret" in refusal(*farm.engine_flags[:-2])
    assert "needs --blobs" in refusal(*farm.engine_flags[2:])
    assert "password authentication failed" in refusal(
        *farm.engine_flags, variables=["PGPASSWORD=hunter"]
    )
    assert "no encryption" in refusal(*blobs, "--database", f"{url}&sslmode=disable", *secret)
    farm.engine_flags[3] = url.split("?")[0]
    untrusted = farm.move("--to", "untrusted")
    assert untrusted.returncode != 0 and "certificate verify failed" in untrusted.stderr
    farm.engine_flags[3] = url
    farm.engines.sql(farm.database, "UPDATE kiln_farm SET version = 2")
    assert "has version 2, and this Kiln reads versions up to 1" in refusal(*farm.engine_flags)


def test_a_farm_whose_secret_is_lost_keeps_its_tags_and_keys(farm):
    bundle = write_model(farm, "a")
    farm.kiln("publish", "a.kiln", "m:prod", "--store", farm.store)
    farm.move_in()
    (farm.folder / "secret").write_text("y" * 64)
    forgetting = (
        "UPDATE kiln_farm SET secret_check = NULL; DELETE FROM kiln_rows WHERE name = 'rfarm-key'"
    )
    farm.engines.sql(farm.database, forgetting)
    farm.start_coordinators(2)
    assert "may be for another farm" in farm.run("tag", "list", *farm.flags()).stderr
    farm.kiln("keys", "create", "new", "--role", "reader", "--store", farm.leader().cache)
    text = (farm.folder / "user.key").read_text()
    (farm.folder / "user.key").write_text(
        text.replace(farm_key(farm, "user"), farm_key(farm, "new"))
    )
    assert fetched(farm, "m:prod") == bundle


def contents(farm, *where):
    """Returns all that commands show of a store."""
    commands = ["keys", "list"], ["tag", "list", "--history"], ["store", "log"], ["store", "stats"]
    keys, tags, log, stats = (json.loads(farm.kiln(*each, "--json", *where)) for each in commands)
    farm.kiln("store", "export", "all.kilnstore", *where)
    return keys, tags, log, stats["teams"], stats["limit"], taken(farm, "all.kilnstore")


def test_a_store_moves_in_and_back_whole(farm):
    bundles = {name: write_model(farm, name) for name in "ab"}
    here = ["--store", farm.store]
    write_perceptron(farm.folder / "small.onnx", [64, 64])
    farm.kiln("tune", "small.onnx", "--budget", "2s", *here)
    farm.kiln("store", "limit", "5GB", *here)
    farm.kiln("keys", "revoke", "host", *here)
    for name in bundles:
        farm.kiln("publish", f"{name}.kiln", "m:prod", *here)
    build = farm.kiln("submit", "a.onnx", *here)
    bundles["a"] = built(farm, build, *here)
    before = contents(farm, *here)

    farm.move_in()
    assert "is in use, and has the key" in farm.move("--from", farm.store).stderr
    assert contents(farm, *here) == before
    shutil.rmtree(farm.store)
    farm.start_coordinators(2)
    assert contents(farm, *farm.flags("admin")) == before
    assert (built(farm, build), fetched(farm, "m:prod")) == (bundles["a"], bundles["b"])
    assert (
        "their own tools"
        in farm.run("store", "backup", "backups", "--store", farm.leader().cache).stderr
    )
    for each in farm.coordinators:
        each.process.terminate()
        each.process.wait()

    assert farm.move("--to", farm.store).returncode == 0
    assert contents(farm, *here) == before
    assert "no faults" in farm.kiln("store", "verify", *here)
    # It has its second copies too, and the same keys open it.
    shutil.rmtree(farm.store / "db")
    farm.endpoint = "tcp://127.0.0.1:0"
    farm.start_coordinator()
    assert fetched(farm, "m:prod") == bundles["b"]


def test_nothing_uses_half_a_move_and_the_next_try_finishes_it(farm):
    bundle = write_model(farm, "a", 6000)
    farm.kiln("publish", "a.kiln", "m:prod", "--store", farm.store)
    command = [KILN, "store", "move", *farm.engine_flags, "--from", farm.store]
    moving = farm.start(*farm.engines.with_credentials, *command)
    until(farm.objects)
    moving.send_signal(signal.SIGINT)
    assert moving.wait() != 0
    waiting = Coordinator(farm, farm.engines.hosts[0], farm.engine_flags)
    until(lambda: "a store is being moved here" in waiting.get("/health")[1])
    farm.move_in()
    waiting.await_ready()
    farm.endpoint = waiting.endpoint
    assert fetched(farm, "m:prod") == bundle
    assert "stop all its coordinators first" in farm.move("--to", "back").stderr


def test_a_bucket_alone_takes_the_weights_off_the_disk(farm):
    bundles = {name: write_model(farm, name) for name in "abc"}
    farm.kiln("publish", "a.kiln", "m:old", "--store", farm.store)
    cache = farm.folder / f"cache-{farm.engines.hosts[0].address}"
    farm.store.rename(cache)
    farm.start_coordinators(1, database=False)
    [only] = farm.coordinators
    farm.start_worker("-j", "1")
    farm.kiln("publish", "b.kiln", "m:new", *farm.flags())
    build = farm.kiln("submit", "c.onnx", *farm.flags())
    assert built(farm, build) == bundles["c"] and carried(farm) < len(bundles["b"]) / 10
    farm.kiln("store", "backup", "backups", "--store", cache)
    objects = farm.objects()

    only.kill()
    assert (
        "start kiln coordinator with --blobs"
        in farm.run("fetch", "m:new", "-o", "x.kiln", "--store", cache).stderr
    )
    shutil.rmtree(cache / "db")
    only.start()
    farm.kiln("store", "gc", "--limit", "1", *farm.flags("admin"))
    assert farm.objects() == objects and built(farm, build) == bundles["c"]

    only.kill(lose_disk=True)
    farm.kiln("store", "restore", "backups", "--store", cache)
    moving = ["store", "move", "--from", cache, "--to", "plain"]
    assert "give it with --blobs" in farm.run(*moving).stderr
    farm.kiln(*moving, *farm.blobs, on=farm.engines.with_credentials)
    only.start()
    for where in (farm.flags(), ["--store", "plain"]):
        assert [fetched(farm, tag, *where) for tag in ("m:old", "m:new")] == [
            bundles["a"],
            bundles["b"],
        ]
    farm.kiln("tag", "remove", "m:new", *farm.flags())
    farm.kiln("cancel", build, "--forget", *farm.flags())
    farm.kiln("store", "gc", "--limit", "1", *farm.flags("admin"))
    assert farm.objects() == {}


@pytest.mark.parametrize(
    "dump",
    sorted(Path("tests/compatibility").absolute().glob("*/database.sql")),
    ids=lambda path: path.parent.name,
)
def test_the_database_and_the_bucket_of_a_release_open_whole(farm, dump):
    release = dump.parent
    restoring = ["--set=ON_ERROR_STOP=1", "--command=SET ROLE kiln", "--file", dump]
    farm.engines.client("psql", *restoring, farm.database)
    with tarfile.open(release / "bucket.tar.gz") as archive:
        for member in archive:
            farm.engines.s3.write(
                f"{farm.escaped_prefix}/{member.name}", archive.extractfile(member).read()
            )
    shutil.copy(release / "farm.secret", farm.folder / "secret")
    farm.start_coordinators(1, "--keep=3650d")
    reader = ["--farm", farm.endpoint, "--key", release / "reader.key"]
    assert (
        fetched(farm, "model:stable", "--target=x86-64-v2", *reader)
        == (release / "cpu.kiln").read_bytes()
    )
    # The published bundle is the build's, with a signature after it.
    bundle = built(farm, (release / "build").read_text().strip(), *reader)
    assert bundle == (release / "cpu.kiln").read_bytes()[:-96]
    assert "no faults" in farm.kiln("store", "verify", "--store", farm.leader().cache)
