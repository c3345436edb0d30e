"""The dashboard in headless Chromium, and its API. Screenshots go to the test's outputs."""

import json
import os
import shutil
import urllib.error
import urllib.request
from pathlib import Path

import pytest
from playwright.sync_api import expect, sync_playwright

from farm_processes import DIRECT, Farm, until
from generated_models import Builder, write_fleet
from kiln_python import KilnError

HOSTILE = "<script>alert(1)</script>"
expect.set_options(timeout=120_000)


@pytest.fixture(scope="module")
def browser():
    program = shutil.which("chromium") or shutil.which("google-chrome")
    assert program, "these tests need chromium on PATH"
    with sync_playwright() as playwright:
        # No name resolves, so the browser's own services reach nothing.
        only_loopback = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
        yield playwright.chromium.launch(
            executable_path=program, args=[only_loopback, "--no-proxy-server"]
        )


@pytest.fixture
def farm(tmp_path):
    with Farm(tmp_path) as made:
        for name, role in [("speech", "submitter"), ("root", "admin")]:
            made.kiln("keys", "create", name, "--role", role, "--team", name, "--store", made.store)
        yield made


@pytest.fixture
def page(browser, farm):
    """Any dialog, script error or request to another server fails the test."""
    faults = []
    with browser.new_context(viewport={"width": 1200, "height": 900}) as context:
        made = context.new_page()
        made.on("dialog", lambda dialog: (faults.append(dialog.message), dialog.dismiss()))
        made.on("pageerror", lambda error: faults.append(error.message))
        made.on(
            "console", lambda line: "Content Security" in line.text and faults.append(line.text)
        )
        made.on("request", lambda sent: sent.url.startswith(farm.http) or faults.append(sent.url))
        yield made
    assert faults == []


def token_of(farm, key):
    return farm.kiln("keys", "token", "--key", f"{key}.key")


def sign_in(page, token):
    page.fill("#token", token)
    page.click("#sign-in button")


def photograph(page, name):
    page.screenshot(
        path=Path(os.environ["TEST_UNDECLARED_OUTPUTS_DIR"]) / f"{name}.png", full_page=True
    )


def api(farm, route, key=None, method="GET", **headers):
    if key:
        headers["Authorization"] = f"Bearer {token_of(farm, key)}"
    request = urllib.request.Request(f"{farm.http}/api/v1/{route}", headers=headers, method=method)
    try:
        with DIRECT.open(request) as response:
            return json.load(response)
    except urllib.error.HTTPError as error:
        return error.code


def write_model(path, op, width=4):
    path.parent.mkdir(parents=True, exist_ok=True)
    builder = Builder(0)
    builder.save([4, width], builder.op(op, "x"), path)


def test_a_tuning_run_is_plotted_for_its_team(farm, page):
    write_fleet(farm.folder / "fleet", range(1), 2)
    farm.start_coordinator()
    farm.start_worker("-j", "2")
    page.goto(farm.http)
    sign_in(page, token_of(farm, "user"))
    expect(page.locator("#tunings")).to_contain_text("Nothing has been tuned")
    farm.kiln("tune", "fleet", "--budget=6s", *farm.flags())
    expect(page.locator("#tunings")).to_contain_text("finished")
    [run] = api(farm, "overview", "user")["tunings"]
    assert run["points"][-1] == {"seconds": run["seconds"], "speedup": run["speedup"]}
    steps = page.locator("#tunings .line").get_attribute("d").count("H")
    assert steps == len(run["points"]) > 1
    assert api(farm, "overview", "speech")["tunings"] == []
    photograph(page, "tuning")


def test_a_build_from_waiting_to_finished(farm, page):
    write_fleet(farm.folder / "fleet", range(8), 2)
    write_model(farm.folder / f"fleet/{HOSTILE}.onnx", "<img src=x onerror=alert(2)>")
    farm.start_coordinator()
    build = farm.kiln("submit", "fleet", *farm.flags())
    page.goto(farm.http)
    sign_in(page, "0" * 64)
    expect(page.locator("#trouble")).to_contain_text("token")
    photograph(page, "sign-in")
    sign_in(page, token_of(farm, "user"))
    expect(page.locator("#builds")).to_contain_text("waiting")
    expect(page.locator("#workers")).to_contain_text("No workers")

    farm.start_worker("-j", "2")
    expect(page.locator("#builds")).to_contain_text("9 of 9")
    farm.kiln("compile", "fleet/m0.onnx", *farm.flags())
    [team] = until(
        lambda: [t for t in api(farm, "overview", "user")["teams"] if t["seconds_saved"] > 0]
    )
    expect(page.locator("#teams")).to_contain_text(f"{team['hit_rate']:.1%}")
    expect(page.locator("#workers")).to_contain_text("0 of 2")
    photograph(page, "overview")

    page.click(f"text={build}")
    failed = page.locator("#models tbody tr").first
    expect(failed.locator("td").first).to_have_text(HOSTILE)
    expect(failed).to_contain_text("<img src=x onerror=alert(2)>")
    assert page.locator("main script, main img").count() == 0
    timeline = page.locator("#timeline")
    timeline.hover(position={"x": timeline.bounding_box()["width"] / 2, "y": 8})
    expect(page.locator("#job")).to_contain_text(" for m")
    photograph(page, "build")
    page.emulate_media(color_scheme="dark")
    page.set_viewport_size({"width": 400, "height": 800})
    photograph(page, "narrow")
    assert page.evaluate("document.documentElement.scrollWidth") <= 400

    page.click("#sign-out")
    expect(page.locator("#sign-in")).to_be_visible()


def test_a_thousand_models_come_once_and_show_a_page_at_a_time(farm, page):
    for i in range(1000):
        write_model(
            farm.folder / f"fleet/m{i:03}.onnx",
            "StringNormalizer" if i == 777 else "Softmax",
            1 + i % 200,
        )
    farm.start_coordinator()
    build = farm.kiln("submit", "fleet", *farm.flags())
    answers = []
    page.on(
        "requestfinished", lambda sent: "/builds/" in sent.url and answers.append(sent.response())
    )
    page.goto(f"{farm.http}/#{build}")
    sign_in(page, token_of(farm, "user"))
    expect(page.locator("#build-note")).to_contain_text("no worker")
    farm.start_worker("-j", "2")
    expect(page.locator(".pager")).to_contain_text("1 to 50 of 1,000")
    expect(page.locator("#models tbody tr")).to_have_count(50)
    expect(page.locator("#models tbody tr").first).to_contain_text("m777")
    photograph(page, "thousand")
    page.click("text=Next")
    expect(page.locator(".pager")).to_contain_text("51 to 100")
    page.fill("#filter", "M99")
    expect(page.locator("#models tbody tr")).to_have_count(10)
    updates = [answer.json() for answer in list(answers) if answer.ok]
    assert sum(len(update["models"]) for update in updates) == 1000
    assert any(update["build"]["seconds_left"] for update in updates)


def test_an_operator_sees_hosts_tags_backups_and_damage(farm, page):
    write_fleet(farm.folder / "fleet", range(6), 2)
    farm.start_coordinator()
    farm.start_worker("-j", "1")
    until(lambda: farm.metrics()["kiln_workers"] == 1)
    farm.start_worker("-j", "3", "--job-memory", "1MiB")
    build = farm.kiln("submit", "fleet", *farm.flags())
    farm.kiln("wait", build, "-o", "out", *farm.flags())
    for bundle in ("out/m0.kiln", "out/m1.kiln"):
        farm.kiln("publish", bundle, "<b>m:prod", *farm.flags())
    page.goto(farm.http)
    sign_in(page, token_of(farm, "user"))
    expect(page.locator("#builds")).to_contain_text("user")
    expect(page.locator("#hosts")).to_contain_text("quarantined for")
    expect(page.locator("#hosts")).to_contain_text("1 MiB of memory")
    assert 'reason="jobs that failed there succeeded elsewhere' in farm.get("/metrics")
    [tag] = api(farm, "overview", "user")["tags"]
    assert [version["by"] for version in tag["versions"]] == ["user", "user"]
    for text in ("<b>m:prod", *(each["bundles"][0]["digest"][:12] for each in tag["versions"])):
        expect(page.locator("#tags")).to_contain_text(text)
    expect(page.locator("#totals")).to_contain_text("Last backupnone")
    farm.kiln("store", "backup", "backups", "--store", farm.store)
    expect(page.locator("#totals")).to_contain_text(" ago")

    for blob in (farm.store / "blobs").glob("??/*"):
        blob.write_bytes(b"rot")
    with pytest.raises(KilnError):
        farm.kiln("fetch", "<b>m:prod", "-o", "got.kiln", *farm.flags())
    expect(page.locator("#troubles")).to_contain_text("the tag <b>m:prod has lost its bundle")
    photograph(page, "operator")
    with pytest.raises(urllib.error.HTTPError, match="503"):
        farm.get("/health")
    other = api(farm, "overview", "speech")
    assert other["tags"] == []
    assert "m:prod" not in json.dumps(other) + farm.get("/metrics")


def test_a_team_sees_only_its_own(farm):
    write_model(farm.folder / "m.onnx", "Relu")
    farm.start_coordinator()
    builds = {key: farm.kiln("submit", "m.onnx", *farm.flags(key)) for key in ("user", "speech")}
    seen = api(farm, "overview", "speech")
    assert [build["id"] for build in seen["builds"]] == [builds["speech"]]
    assert [team["team"] for team in seen["teams"]] == ["speech"]
    assert len(api(farm, "overview", "root")["builds"]) == 2
    assert api(farm, f"builds/{builds['user']}", "root")["build"]["models"] == 1
    assert api(farm, f"builds/{builds['user']}", "speech") == 404
    assert api(farm, f"builds/{builds['user']}?cursor=x", "user") == 400
    assert api(farm, f"builds/{builds['user']}", "user", "DELETE") in (404, 405)
    assert api(farm, "overview") == api(farm, "overview", "host") == 401
    farm.kiln("keys", "revoke", "speech", "--store", farm.store)
    assert api(farm, "overview", "speech") == 401


def test_no_auth_needs_no_token_and_outlives_the_coordinator(farm, page):
    coordinator = farm.start_coordinator("--no-auth")
    assert api(farm, "overview", Host="elsewhere.example") == 403
    page.goto(farm.http)
    expect(page.locator("#builds")).to_contain_text("No builds yet")
    coordinator.kill()
    expect(page.locator("#trouble")).to_contain_text("does not answer")
