"""Each source of AWS credentials, against mocks of S3, STS and the metadata services."""

import hashlib
import json
import re
import time
from urllib.parse import parse_qs

import pytest
from mock_caches import HAS_NAMESPACES, READ, WRITE, Answer, Site, s3_error

from farm_processes import Farm, until

pytestmark = pytest.mark.skipif(not HAS_NAMESPACES, reason="this machine allows no user namespaces")

ROLE = "arn:aws:iam::123456789012:role/ci"
BUCKET = "s3://models/kiln"


@pytest.fixture
def site(tmp_path):
    (tmp_path / ".aws").mkdir()
    with Site(tmp_path) as site:
        yield site


@pytest.fixture(autouse=True)
def s3(site):
    return site.serve_s3()


def configure(site, text, file="config"):
    (site.folder / ".aws" / file).write_text(text)


def keys(name):
    return f"aws_access_key_id = {name}\naws_secret_access_key = hush\n"


def date(seconds_from_now):
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(time.time() + seconds_from_now))


def temporary(name, seconds=3600, token="SessionToken"):
    fields = {"AccessKeyId": name, "SecretAccessKey": "hush", token: f"token-{name}"}
    return {"Version": 1, "Code": "Success", "Expiration": date(seconds), **fields}


def signer(request):
    found = re.search("Credential=([^/]+)/", request.headers.get("Authorization", ""))
    return found and found[1]


def identities(site, s3, **where):
    """Compiles, and returns the access keys and the tokens that S3 saw."""
    s3.requests.clear()
    assert site.compile(BUCKET, *WRITE, **where).warning == ""
    return {(signer(x), x.headers["x-amz-security-token"]) for x in s3.requests}


def form(request):
    return {name: values[0] for name, values in parse_qs(request.body.decode()).items()}


def assume(request):
    action = form(request)["Action"]
    fields = "".join(f"<{name}>{value}</{name}>" for name, value in temporary("role").items())
    user = "<AssumedRoleUser><Arn>arn:aws:sts::123456789012:assumed-role/ci</Arn></AssumedRoleUser>"
    result = f"<{action}Result>{user}<Credentials>{fields}</Credentials></{action}Result>"
    return Answer(200, f"<{action}Response>{result}</{action}Response>".encode())


def serve_instance(site):
    def metadata(request):
        if request.path.endswith("/ci"):
            return Answer(200, json.dumps(temporary("instance", token="Token")).encode())
        return Answer(200, b"ci")

    server = site.serve(metadata)
    site.environment["AWS_EC2_METADATA_SERVICE_ENDPOINT"] = server.url
    site.environment["AWS_EC2_METADATA_DISABLED"] = "false"
    return server


def use_process(site, credentials):
    configure(site, f"[default]\ncredential_process = cat {site.folder}/issued.json\n")
    (site.folder / "new.json").write_text(json.dumps(credentials))
    (site.folder / "new.json").replace(site.folder / "issued.json")


def test_a_comment_does_not_hide_a_profile(site, s3):
    text = f"[default]\n{keys('usual')}[prod] # careful\n{keys('prod')}"
    configure(site, text, "credentials")
    configure(site, "[profile prod] ; careful\nregion = eu-west-1 # Ireland\n")
    assert identities(site, s3) == {("usual", None)}
    site.environment["AWS_PROFILE"] = "prod"
    assert identities(site, s3) == {("prod", None)}
    assert "/eu-west-1/" in s3.requests[0].headers["Authorization"]
    site.environment |= {"AWS_ACCESS_KEY_ID": "variable", "AWS_SECRET_ACCESS_KEY": "hush"}
    assert identities(site, s3) == {("variable", None)}


def test_a_services_section_gives_the_endpoint(site, s3):
    url = site.environment.pop("AWS_ENDPOINT_URL_S3")
    services = f"[services ours]\ns3 =\n  endpoint_url = {url}\n"
    configure(site, f"[default]\nservices = ours\nendpoint_url = {site.serve().url}\n{services}")
    configure(site, "", "credentials")
    assert identities(site, s3) == {(None, None)}


@pytest.mark.parametrize(
    ("text", "profile", "words"),
    [
        ("[default]\n", "absent", "no profile 'absent'"),
        ("[default\naws_secret_access_key = hush\n", "default", ".aws/credentials"),
        ("[default]\naws_secret_access_key = hush\n", "default", "must both be given"),
    ],
)
def test_wrong_settings_are_named(site, text, profile, words):
    configure(site, text, "credentials")
    site.environment["AWS_PROFILE"] = profile
    said = site.kiln("compile", "m.onnx", "--remote-cache", BUCKET, *READ, status=2)
    assert words in said and "hush" not in said


def test_a_profile_assumes_a_role(site, s3):
    sts = site.serve(assume, port=443, tls=True)
    role = f"[default]\nrole_arn = {ROLE}\nsource_profile = base\nexternal_id = ours\n"
    configure(site, f"{role}[profile base]\n{keys('base')}")
    assert identities(site, s3) == {("role", "token-role")}
    [asked] = sts.requests
    assert signer(asked) == "base"
    assert (form(asked)["RoleArn"], form(asked)["ExternalId"]) == (ROLE, "ours")


@pytest.mark.parametrize("where", ["variables", "profile"])
def test_a_web_identity_assumes_a_role(site, s3, where):
    sts = site.serve(assume, port=443, tls=True)
    (token := site.folder / "token").write_text("jwt")
    if where == "variables":
        site.environment |= {"AWS_ROLE_ARN": ROLE, "AWS_WEB_IDENTITY_TOKEN_FILE": str(token)}
    else:
        configure(site, f"[default]\nrole_arn = {ROLE}\nweb_identity_token_file = {token}\n")
    assert identities(site, s3) == {("role", "token-role")}
    assert [form(request)["WebIdentityToken"] for request in sts.requests] == ["jwt"]


def test_single_sign_on_uses_the_token_of_a_login(site, s3):
    given = {"accessKeyId": "sso", "secretAccessKey": "hush", "sessionToken": "token-sso"}
    body = json.dumps({"roleCredentials": {**given, "expiration": int(time.time() + 3600) * 1000}})
    portal = site.serve(lambda _: Answer(200, body.encode()), port=443, tls=True)
    site.environment["AWS_ENDPOINT_URL_SSO"] = "localhost"
    profile = "[default]\nsso_session = work\nsso_account_id = 1\nsso_role_name = ci\n"
    session = "[sso-session work]\nsso_region = eu-west-1\nsso_start_url = https://localhost\n"
    configure(site, profile + session)
    assert "single sign-on" in site.compile(BUCKET, *READ).warning
    (site.folder / ".aws/sso/cache").mkdir(parents=True)
    login = json.dumps({"accessToken": "login", "expiresAt": date(3600)})
    configure(site, login, f"sso/cache/{hashlib.sha1(b'work').hexdigest()}.json")
    assert identities(site, s3) == {("sso", "token-sso")}
    assert portal.requests[0].headers["x-amz-sso_bearer_token"] == "login"


def test_a_container_has_a_role(site, s3):
    agent = site.serve(lambda _: Answer(200, json.dumps(temporary("pod", token="Token")).encode()))
    site.environment["AWS_CONTAINER_CREDENTIALS_FULL_URI"] = agent.url + "/credentials"
    site.environment["AWS_CONTAINER_AUTHORIZATION_TOKEN"] = "pass"
    assert identities(site, s3) == {("pod", "token-pod")}
    assert [request.headers["Authorization"] for request in agent.requests] == ["pass"]


def test_an_instance_is_asked_unless_that_is_disabled(site, s3):
    instance = serve_instance(site)
    assert identities(site, s3) == {("instance", "token-instance")}
    instance.requests.clear()
    site.environment["AWS_EC2_METADATA_DISABLED"] = "true"
    assert identities(site, s3) == {(None, None)}
    assert instance.requests == []


@pytest.mark.parametrize("trouble", ["silent", "no role"])
def test_without_an_instances_role_access_is_anonymous(site, s3, trouble):
    serve_instance(site).script = lambda _: Answer(404)
    with site.listen() as silent:
        if trouble == "silent":
            url = "http://{}:{}".format(*silent.getsockname())
            site.environment["AWS_EC2_METADATA_SERVICE_ENDPOINT"] = url
        assert identities(site, s3) == {(None, None)}
        s3.script = lambda _: s3_error(403, "AccessDenied")
        assert "no AWS credentials were found" in site.compile(BUCKET, *READ).warning


@pytest.mark.parametrize(
    "profile",
    [
        f"role_arn = {ROLE}\nsource_profile = base\n[profile base]\n{keys('base')}",
        f"role_arn = {ROLE}\nsource_profile = absent\n",
        f"role_arn = {ROLE}\nweb_identity_token_file = absent\n",
        "credential_process = false\n",
        "credential_process = echo hush\n",
    ],
)
def test_a_source_that_fails_is_named_and_no_other_is_used(site, s3, profile):
    site.serve(lambda _: s3_error(403, "AccessDenied"), port=443, tls=True)
    instance = serve_instance(site)
    configure(site, "[default]\n" + profile)
    compiled = site.compile(BUCKET, *READ)
    assert "the profile 'default'" in compiled.warning and "hush" not in compiled.warning
    assert compiled.kernels > 0 and s3.requests == instance.requests == []


def test_an_endpoint_that_the_library_cannot_reach_is_explained(site):
    site.environment["AWS_ENDPOINT_URL_STS"] = site.serve().url
    configure(site, f"[default]\nrole_arn = {ROLE}\nsource_profile = b\n[profile b]\n{keys('b')}")
    assert "only by HTTPS on port 443" in site.compile(BUCKET, *READ).warning


@pytest.mark.parametrize("cause", ["expiry", "refusal"])
def test_a_coordinator_renews_its_credentials(site, s3, cause):
    use_process(site, temporary("old", 2 if cause == "expiry" else 3600))
    with Farm(site.folder) as farm:
        farm.start_coordinator("--remote-cache", BUCKET, *WRITE, on=site.on)
        farm.start_worker("-j1", on=site.on)

        def build():
            return site.kiln("compile", "m.onnx", *farm.flags())

        build()
        assert signer(s3.requests[0]) == "old"
        use_process(site, temporary("new"))
        if cause == "refusal":
            s3.script = lambda x: s3_error(400, "ExpiredToken") if signer(x) == "old" else None
        until(lambda: "warning" not in build() and signer(s3.requests[-1]) == "new", 30)
        assert s3.requests[-1].headers["x-amz-security-token"] == "token-new"


def test_the_stores_owner_never_lends_its_own_identity(site, s3):
    own = ["AWS_ACCESS_KEY_ID=owner", "AWS_SECRET_ACCESS_KEY=hush"]
    with Farm(site.folder) as farm:
        farm.start_coordinator(on=[*site.on, *own])
        use_process(site, temporary("guest"))
        assert identities(site, s3, store="store") == {("guest", "token-guest")}
        use_process(site, temporary("guest", -10))
        assert "cannot renew" in site.compile(BUCKET, *WRITE, store="store").warning
        assert set(map(signer, s3.requests)) == {"guest"}
