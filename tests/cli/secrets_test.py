"""Keys that are given as content, in the forms that CI systems and shells leave them in."""

import base64
import json
import os
import re
import subprocess
import traceback
from pathlib import Path

import pytest

from farm_processes import Farm
from generated_models import write_perceptron
from kiln_python import KILN, kiln


def encoded(text):
    return base64.b64encode(text.encode()).decode()


FORMS = {
    "whole": lambda text: text,
    "stripped": str.strip,
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "spaces": lambda text: text.replace("\n", " "),
    "crlf and spaces": lambda text: text.replace("\n", "\r "),
    "joined": lambda text: text.replace("\n", ""),
    "escaped": lambda text: text.replace("\n", "\\n"),
    "escaped crlf": lambda text: text.replace("\n", "\\r\\n"),
    "json": json.dumps,
    "quoted": lambda text: f"'{text}'",
    "indented": lambda text: "  " + text.replace("\n", "\n  "),
    "base64": encoded,
    "wrapped base64": lambda text: base64.encodebytes(text.encode()).decode(),
    "base64 of spaces": lambda text: encoded(text.replace("\n", " ")),
}


@pytest.fixture(scope="module", autouse=True)
def farm(tmp_path_factory):
    folder = tmp_path_factory.mktemp("secrets")
    with pytest.MonkeyPatch.context() as patch, Farm(folder) as farm:
        patch.chdir(folder)
        farm.start_coordinator()
        farm.start_worker("-j1")
        write_perceptron(folder / "m.onnx", [4, 8])
        farm.kiln("compile", "m.onnx", "-o", "m.kiln", *farm.flags())
        farm.kiln("keys", "signing", "ci")
        farm.kiln("sign", "m.kiln", "--signing-key", "ci.pem", "-o", "signed.kiln")
        yield farm


def read(name):
    return Path(name).read_text()


def secret_of(name):
    if name == "ci.pem":
        return read(name).splitlines()[1]
    return re.search("secret_key = .(.{40})", read(name))[1]


def assert_no_secret(said):
    for name in ("user.key", "ci.pem"):
        for secret in (secret_of(name), encoded(read(name))):
            assert not any(secret[i : i + 12] in said for i in range(len(secret) - 11)), said


def run(*arguments, status=0, **variables):
    done = subprocess.run(
        [KILN, *arguments], env=os.environ | variables, capture_output=True, text=True, check=False
    )
    said = done.stdout + done.stderr
    assert_no_secret(said)
    assert done.returncode == status, said
    return said


@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
def test_content_works_in_a_variable_a_flag_and_a_file(farm, form):
    key, pem, public = (form(read(name)) for name in ("user.key", "ci.pem", "ci.pub"))
    for name, text in [("copy.key", key), ("copy.pem", pem), ("copy.pub", public)]:
        Path(name).write_text(text)
    run("status", "--farm", farm.endpoint, KILN_KEY=key)
    token = run("keys", "token", "--key", "user.key")
    assert [run("keys", "token", "--key", each) for each in (key, "copy.key")] == [token] * 2
    for flags in ([], ["--signing-key", pem], ["--signing-key=copy.pem"]):
        run("sign", "m.kiln", "-o", "again.kiln", *flags, KILN_SIGNING_KEY="" if flags else pem)
        assert Path("again.kiln").read_bytes() == Path("signed.kiln").read_bytes()
    for trusted in (public, "copy.pub"):
        run("inspect", "signed.kiln", "--trust", trusted)


def test_the_body_of_a_pem_is_enough():
    run("sign", "m.kiln", "-o", "again.kiln", KILN_SIGNING_KEY=secret_of("ci.pem"))
    assert Path("again.kiln").read_bytes() == Path("signed.kiln").read_bytes()


@pytest.mark.parametrize("form", ["whole", "spaces", "escaped", "base64"])
@pytest.mark.parametrize(
    ("name", "variable", "command"),
    [
        ("user.key", "KILN_KEY", ["keys", "token"]),
        ("ci.pem", "KILN_SIGNING_KEY", ["sign", "m.kiln"]),
    ],
)
def test_a_piece_of_a_key_is_refused_and_not_shown(form, name, variable, command):
    text = FORMS[form](read(name))
    pieces = [text[:end] for end in range(30, len(text) - 8, 17)]
    for piece in [*pieces, text[-70:], text[-90:-20], secret_of(name)[:-4], secret_of(name)[4:]]:
        assert variable in run(*command, status=2, **{variable: piece})


@pytest.mark.parametrize("form", ["whole", "spaces", "wrapped base64"])
@pytest.mark.parametrize("name", ["user.key", "ci.pem"])
def test_a_key_in_the_wrong_place_is_not_shown(farm, form, name):
    text = FORMS[form](read(name))
    right, wrong = ("--key", "--signing-key")[:: 1 if name == "user.key" else -1]
    build = ["compile", "m.onnx", "--store=other", "--remote-cache", farm.http]
    for flag in (wrong, "--remote-trust"):
        assert flag in run(*build, flag, text, status=2)
    assert "--trust" in run("inspect", "signed.kiln", f"--trust={text}", status=2)
    for words in ([text], ["--remote-ca", text], [f"--unknown={text}"]):
        assert "holds a secret key" in run(*build, *words, status=2)
    assert "needs quotes" in run(*build, right, *text.split(), status=2)


@pytest.mark.parametrize(
    "name", ["absent", "secrets of the nightly build/ci.key", "./no-such-key-file"]
)
def test_a_missing_file_is_still_named(name):
    assert f"{name}: cannot open the file" in run("keys", "token", status=2, KILN_KEY=name)


def test_a_key_in_a_comment_is_not_trusted():
    run("keys", "signing", "other")
    Path("some.pub").write_text(read("other.pub") + "# " + FORMS["spaces"](read("ci.pub")))
    assert "not trusted" in run("inspect", "signed.kiln", "--trust", "some.pub", status=1)


def test_help_and_scripts_hold_no_key(farm):
    variables = {"KILN_KEY": read("user.key"), "KILN_SIGNING_KEY": read("ci.pem")}
    for command in ("compile", "sign", "worker", "coordinator"):
        assert "KILN_" in run(command, "--help", **variables)
    slurm = ["cluster", "slurm", "--farm", farm.endpoint, "--workers=1", "--print"]
    assert "must name a file" in run(*slurm, status=2, **variables)


def test_python_takes_content_and_shows_none(farm):
    assert kiln.compile("m.onnx", farm=farm.endpoint, key=read("user.key")).path.exists()
    assert kiln.load("signed.kiln", trust=read("ci.pub")).get_inputs()
    attempts = [
        lambda: kiln.compile("m.onnx", farm=farm.endpoint, key=read("user.key")[:-20]),
        lambda: kiln.load("signed.kiln", trust=read("ci.pem")),
        lambda: kiln.load("signed.kiln", trust=encoded(read("ci.pem"))),
        lambda: kiln.load("signed.kiln", trust=read("user.key")),
    ]
    for attempt in attempts:
        with pytest.raises((kiln.KilnError, OSError)) as caught:
            attempt()
        assert_no_secret("".join(traceback.format_exception(caught.value)))
