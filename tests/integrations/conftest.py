from collections.abc import Iterator
from pathlib import Path

import pytest


@pytest.fixture(scope="module")
def own_store(tmp_path_factory: pytest.TempPathFactory) -> Iterator[None]:
    """Keeps a file's tests out of the user's store."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture
def torch_cache(own_store: None, tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> Path:
    """Gives a test a seeded PyTorch that has compiled nothing, and returns the backend's cache."""
    import torch

    monkeypatch.setenv("KILN_TORCH_CACHE", str(tmp_path / "cache"))
    torch.compiler.reset()
    torch.manual_seed(0)
    return tmp_path / "cache"
