"""What sharing weights, more targets and slots for adapters cost when a model runs."""

import json
import re
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy

import spread
import tables
import timing
from kiln_python import compile_model, kiln

RANK = 16
# The modules that an adapter changes. The first are those that PEFT chooses by default.
REACHES = {
    "queries and values": r".*\.(query|value|q_proj|v_proj|c_attn)",
    "all linear layers": r".*\.(layers?|h)\.\d+\..*",
}
COLUMNS = ["whole, ms", "shared", "universal", *(f"adapter on {reach}" for reach in REACHES)]

# Makes the action to time from a session and the keywords of its runs.
Workload = Callable[[kiln.Session, dict[str, Any]], timing.Action]


def save_adapter(
    folder: Path, base: Path, modules: str, seed: int, deviation: float = 0.01
) -> Path:
    """Writes an adapter with random weights for those of the base's matrices that match."""
    generator, tensors = np.random.default_rng(seed), {}
    with safetensors.safe_open(base, "numpy") as file:
        shapes = {name: file.get_slice(name).get_shape() for name in file.keys()}  # noqa: SIM118
    is_gpt2 = any("c_attn" in name for name in shapes)
    for name, shape in shapes.items():
        if len(shape) == 2 and re.fullmatch(modules + r"\.weight", name):
            outputs, inputs = reversed(shape) if is_gpt2 else shape
            for part, size in ("A", (RANK, inputs)), ("B", (outputs, RANK)):
                key = f"base_model.model.{name.removesuffix('weight')}lora_{part}.weight"
                tensors[key] = generator.standard_normal(size, np.float32) * deviation
    folder.mkdir(parents=True)
    safetensors.numpy.save_file(tensors, folder / "adapter_model.safetensors")
    settings = {"peft_type": "LORA", "r": RANK, "lora_alpha": RANK, "fan_in_fan_out": is_gpt2}
    (folder / "adapter_config.json").write_text(json.dumps(settings))
    return folder


class Forms:
    """A model as a whole bundle, and in the other forms. Without `base`, it has no adapters."""

    def __init__(self, model: Path, base: Path | None, folder: Path, *flags: str) -> None:
        def built(name: str, *more: str | Path) -> kiln.Session:
            bundle = folder / f"{name}.kiln"
            compile_model(model, bundle, "--store", folder / "store", *flags, *more)
            return kiln.load(bundle, threads=1)

        self.runs: list[tuple[kiln.Session, dict[str, Any]]] = [
            (built("whole"), {}),
            (built("shared", "--shared-weights", folder / "weights"), {}),
            (built("universal", "--universal"), {}),
        ]
        self.growth = (folder / "universal.kiln").stat().st_size / (
            folder / "whole.kiln"
        ).stat().st_size
        if base is None:
            return
        for seed, modules in enumerate(REACHES.values()):
            adapter = save_adapter(folder / f"adapter{seed}", base, modules, seed)
            session = built(
                f"slots{seed}", "--adapter", adapter, "--adapter-slots", "--base-weights", base
            )
            self.runs.append((session, {"adapter": session.load_adapter(adapter)}))

    def print_row(self, label: str, workload: Workload, rounds: int, *more: object) -> None:
        """Prints the whole bundle's time, and each other time as a multiple of it."""
        whole, *others = timing.interleaved([workload(*each) for each in self.runs], rounds)
        cells: Sequence[object] = [spread.median(spread.ratios(each, whole)) for each in others]
        missing = [""] * (len(COLUMNS) - 1 - len(cells))
        tables.row(label, tables.figure(float(np.median(whole))), *cells, *missing, *more)


def on_inputs(inputs: dict[str, Any]) -> Workload:
    return lambda session, keywords: partial(session.run, None, inputs, **keywords)
