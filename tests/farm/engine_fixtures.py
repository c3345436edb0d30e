"""The fixtures of the tests that run farms on real PostgreSQL and SeaweedFS.

The tests import it before pytest does, so it says PYTEST_DONT_REWRITE.
"""

from collections.abc import Iterator
from pathlib import Path

import pytest

from engine_servers import Engines, has_own_network
from generated_models import Builder
from shared_farm import SharedFarm

QUICK = ("--leader-lease", "2s")


@pytest.fixture(scope="session")
def engines(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Engines]:
    if not has_own_network():
        pytest.skip("this machine allows no user namespaces")
    with Engines(tmp_path_factory.mktemp("engines")) as running:
        yield running


@pytest.fixture
def farm(tmp_path: Path, engines: Engines) -> Iterator[SharedFarm]:
    with SharedFarm(tmp_path, engines) as made:
        yield made


def write_model(farm: SharedFarm, name: str, width: int = 600) -> bytes:
    """Writes NAME.onnx, and NAME.kiln as an embedded store builds it. Returns that bundle."""
    builder = Builder(sum(name.encode()))
    builder.save([1, width], builder.linear("x", width, width), farm.folder / f"{name}.onnx")
    farm.kiln("compile", f"{name}.onnx", "-o", f"{name}.kiln", "--store", "quiet")
    return (farm.folder / f"{name}.kiln").read_bytes()


def taken(farm: SharedFarm, name: str) -> bytes:
    """Returns a file's bytes and removes it, so that the next command cannot reuse its chunks."""
    data = (farm.folder / name).read_bytes()
    (farm.folder / name).unlink()
    return data


def fetched(farm: SharedFarm, tag: str, *flags: str | Path) -> bytes:
    farm.kiln("fetch", tag, "-o", "fetched.kiln", *(flags or farm.flags()))
    return taken(farm, "fetched.kiln")


def built(farm: SharedFarm, build: str, *flags: str | Path) -> bytes:
    farm.kiln("wait", build, "-o", "built.kiln", *(flags or farm.flags()))
    return taken(farm, "built.kiln")
