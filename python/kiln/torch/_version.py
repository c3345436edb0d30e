"""The oldest PyTorch that has all that this package uses. pyproject.toml states it too."""

import torch

OLDEST = "2.13"


def objection() -> str | None:
    """Returns why this PyTorch cannot be used, or None if it can."""
    if torch.__version__ >= OLDEST:
        return None
    return f"Kiln needs PyTorch {OLDEST} or later, and this is {torch.__version__}"
