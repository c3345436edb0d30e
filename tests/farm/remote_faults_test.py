"""Remote caches that evict, throttle, break connections, redirect and refuse."""

import time
from collections import Counter

import pytest
from mock_caches import HAS_NAMESPACES, READ, WRITE, Answer, Compiled, Site, s3_error

from farm_processes import Farm, until

pytestmark = pytest.mark.skipif(not HAS_NAMESPACES, reason="this machine allows no user namespaces")

ALL_FOUND = Compiled(0, "")
HEADER = ["--remote-header", "X-Token: hush"]
KEYS = {"AWS_ACCESS_KEY_ID": "id", "AWS_SECRET_ACCESS_KEY": "key", "AWS_SESSION_TOKEN": "hush"}
CREDENTIALS = {"authorization", "x-token", "x-amz-security-token"}


@pytest.fixture
def site(tmp_path):
    with Site(tmp_path) as site:
        yield site


def redirect(status, base):
    return lambda request: Answer(status, b"Moved", {"Location": base + request.path})


def assert_round_trip(site, url, *flags):
    first = site.compile(url, *WRITE, *flags)
    assert first.kernels > 0 and first.warning == ""
    assert site.compile(url, *READ, *flags) == ALL_FOUND


@pytest.mark.parametrize("evicted", ["/", "/ac/", "/cas/"])
def test_a_farm_refills_what_was_evicted(site, evicted):
    cache = site.serve()
    with Farm(site.folder) as farm:
        farm.start_coordinator("--remote-cache", cache.url, *WRITE, on=site.on)
        farm.start_worker("-j1", on=site.on)
        site.kiln("compile", "m.onnx", *farm.flags())
        until(lambda: site.compile(cache.url, *READ) == ALL_FOUND, 30)
        cache.objects = {k: v for k, v in cache.objects.items() if not k.startswith(evicted)}
        assert site.compile(cache.url, *READ).kernels > 0
        site.kiln("compile", "m.onnx", *farm.flags())
        until(lambda: site.compile(cache.url, *READ) == ALL_FOUND, 30)


def test_what_the_cache_has_is_not_written_again(site):
    cache = site.serve()
    site.compile(cache.url, *WRITE, store="warm")
    cache.requests.clear()
    site.compile(cache.url, *WRITE, store="warm")
    assert {request.method for request in cache.requests} == {"GET"}


@pytest.mark.parametrize(
    "failure",
    [
        Answer(0),
        Answer(200, b"half", cut_short=True),
        Answer(408),
        Answer(429),
        Answer(502),
        s3_error(400, "RequestTimeout"),
        s3_error(503, "SlowDown"),
    ],
)
def test_a_passing_failure_is_tried_again(site, failure):
    tries = Counter()

    def fail_twice(request):
        tries[request.method, request.path] += 1
        return failure if tries[request.method, request.path] % 3 else None

    assert_round_trip(site, site.serve(fail_twice).url)


def test_no_try_comes_before_retry_after(site):
    allowed, early = {}, []

    def throttle(request):
        if request.path not in allowed:
            allowed[request.path] = time.monotonic() + 1
            return Answer(429, headers={"Retry-After": "1"})
        if time.monotonic() < allowed[request.path]:
            early.append(request)
        return None

    assert_round_trip(site, site.serve(throttle).url)
    assert early == []


@pytest.mark.parametrize(
    ("answer", "tries", "words"),
    [
        (Answer(429, headers={"Retry-After": "3600"}), 1, "a wait of 3600 s"),
        (Answer(408), 4, "status 408"),
        (Answer(401), 1, "status 401"),
        (Answer(302), 1, "status 302"),
        (Answer(302, headers={"Location": "/again"}), 6, "redirected more than 5 times"),
        (Answer(302, headers={"Location": "file:///nothing"}), 1, "is not followed"),
    ],
)
def test_a_lasting_failure_is_given_up(site, answer, tries, words):
    cache = site.serve(lambda _: answer)
    assert words in site.compile(cache.url, *WRITE).warning
    assert len(cache.requests) == tries


@pytest.mark.parametrize("status", [301, 302, 307, 308])
def test_a_redirect_within_a_server_keeps_credentials(site, status):
    move = redirect(status, "/new")
    cache = site.serve(lambda request: None if request.path.startswith("/new") else move(request))
    assert_round_trip(site, cache.url.replace("://", "://ci:hush@"), *HEADER)
    assert all(x.headers["Authorization"] and x.headers["X-Token"] for x in cache.requests)


@pytest.mark.parametrize("host", ["127.0.0.1", "127.0.0.2"])
@pytest.mark.parametrize("login", ["url", "netrc", "s3"])
def test_no_credentials_follow_a_redirect_to_another_server(site, host, login):
    other = site.serve(host=host)
    front = site.serve_s3(redirect(307, other.url))
    site.environment |= KEYS
    (site.folder / ".netrc").write_text("default login ci password hush\n")
    urls = {"url": front.url.replace("://", "://ci:hush@"), "netrc": front.url, "s3": "s3://b"}
    assert_round_trip(site, urls[login], *HEADER)
    assert all(x.headers["Authorization"] and x.headers["X-Token"] for x in front.requests)
    assert not CREDENTIALS & {name.lower() for x in other.requests for name in x.headers}


def test_a_redirect_may_lead_to_https_but_not_away(site):
    flags = ["--remote-ca", "server.crt", *HEADER]
    secure, plain = site.serve(tls=True), site.serve()
    assert_round_trip(site, site.serve(redirect(308, secure.url)).url, *flags)
    assert all(request.headers["X-Token"] for request in secure.requests)
    secure.script = redirect(308, plain.url)
    assert "away from HTTPS" in site.compile(secure.url, *WRITE, *flags).warning
    assert plain.requests == []


@pytest.mark.parametrize(
    ("status", "code"),
    [(404, "NoSuchBucket"), (403, "SignatureDoesNotMatch"), (400, "ExpiredToken")],
)
def test_a_warning_has_s3s_code_and_no_token(site, status, code):
    site.environment |= KEYS
    site.serve_s3(lambda _: s3_error(status, code, "<Message>hush</Message><Token>hush</Token>"))
    warning = site.compile("s3://b/kiln", *READ).warning
    assert code in warning and "hush" not in warning


@pytest.mark.parametrize(
    "answer",
    [
        Answer(301, headers={"x-amz-bucket-region": "eu-west-1"}),
        s3_error(400, "AuthorizationHeaderMalformed", "<Region>eu-west-1</Region>"),
    ],
)
def test_the_buckets_region_is_learnt_once(site, answer):
    def is_misdirected(request):
        return "/eu-west-1/s3/" not in request.headers["Authorization"]

    site.environment |= KEYS
    s3 = site.serve_s3(lambda request: answer if is_misdirected(request) else None)
    assert_round_trip(site, "s3://b")
    assert sum(map(is_misdirected, s3.requests)) == 2


def test_keys_in_an_s3_url_are_not_printed(site):
    site.serve_s3()
    said = site.kiln("compile", "m.onnx", "--remote-cache", "s3://id:hush@b/x", *READ, status=2)
    assert "credentials" in said and "hush" not in said
