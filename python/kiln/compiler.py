"""Compiles one model by running the `kiln compile` command."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import warnings
import weakref
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import kiln_command

from .runtime import KilnError
from .runtime.session import StrPath

if TYPE_CHECKING:
    import onnx
    import torch


class Bundle(os.PathLike[str]):
    """The file of a compiled model. It is path-like, so it can be passed to `load`."""

    def __init__(self, path: Path, report: dict[str, Any]) -> None:
        self.path = path
        self.report = report  # As `kiln compile --report` writes it.

    def __fspath__(self) -> str:
        return str(self.path)

    def __repr__(self) -> str:
        return f"Bundle({str(self.path)!r})"


def _saved(model: "onnx.ModelProto", folder: Path) -> Path:
    """Saves a copy of the model in `folder`, and returns its path.

    Large weights go into a separate file, because a model's own file holds at most 2 GB.
    """
    import onnx
    from onnx.external_data_helper import uses_external_data

    if not isinstance(model, onnx.ModelProto):
        kinds = "a path, a ModelProto, a PyTorch module or an ExportedProgram"
        raise TypeError(f"a model is {kinds}, not a {type(model).__name__}")
    for tensor in model.graph.initializer:
        if uses_external_data(tensor):
            raise KilnError(f"tensor '{tensor.name}' has external data; give the model's path")
    copy = onnx.ModelProto()
    copy.CopyFrom(model)
    path = folder / "model.onnx"
    onnx.save(copy, path, save_as_external_data=True, location="weights")
    return path


def _is_from_pytorch(model: object) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(model, torch.nn.Module | torch.export.ExportedProgram)


def _exported(model: Any, example_inputs: Any, dynamic_shapes: Any, folder: Path) -> Path:
    from .torch import _version

    if objection := _version.objection():
        raise KilnError(objection)
    try:
        from .torch._module import save
    except ImportError as error:
        raise KilnError(f"{error}; install kiln-compiler[torch]") from error
    return save(model, example_inputs, dynamic_shapes, folder)


def _run(
    model: Path, output: Path, flags: Sequence[str], key: StrPath | None, folder: Path
) -> dict[str, Any]:
    file = folder / "report.json"
    command = [kiln_command.path(), "compile", "--quiet", f"--report={file}", *flags]
    command += ["-o", str(output), str(model)]
    # The key may be content, and every user of the machine can see a command's arguments.
    env = None if key is None else {**os.environ, "KILN_KEY": os.fspath(key)}
    with subprocess.Popen(command, stderr=subprocess.PIPE, errors="replace", env=env) as process:
        try:
            errors = process.communicate()[1].strip()
        finally:
            # On an interrupt, SIGTERM lets the command remove its half-written files.
            process.terminate()
    if process.returncode != 0:
        raise KilnError(errors.removeprefix("kiln: ") or f"kiln ended with {process.returncode}")
    if errors:
        warnings.warn(errors.removeprefix("kiln: ").removeprefix("warning: "), stacklevel=3)
    return dict(json.loads(file.read_bytes()))


def _remove(folder: Path, maker: int) -> None:
    if os.getpid() == maker:
        shutil.rmtree(folder, ignore_errors=True)


def compile(
    model: "StrPath | onnx.ModelProto | torch.nn.Module | torch.export.ExportedProgram",
    output: StrPath | None = None,
    *,
    example_inputs: Any = None,
    dynamic_shapes: Any = None,
    target: str | Sequence[str] = "host",
    shapes: Mapping[str, Sequence[int]] | None = None,
    dims: Mapping[str, int] | None = None,
    outputs: Sequence[str] = (),
    overridable: Sequence[str] = (),
    state: str | Mapping[str, str] | None = None,
    precision: Literal["fp32", "bf16", "tf32"] = "fp32",
    winograd: bool = False,
    strassen: bool = False,
    weights: StrPath | None = None,
    base_weights: StrPath | None = None,
    adapter: StrPath | None = None,
    adapter_slots: bool = False,
    shared_weights: StrPath | None = None,
    store: StrPath | None = None,
    farm: str | None = None,
    key: StrPath | None = None,
    no_auth: bool = False,
    jobs: int | None = None,
    timeout: float | None = None,
    flags: Sequence[str] = (),
) -> Bundle:
    """Compiles a model on this machine or on a farm. Raises KilnError if it cannot.

    Args:
        model: A .onnx or .onnxtxt file, a ModelProto, a PyTorch module or an ExportedProgram. It
            is not modified.
        output: The path of the bundle, which must end in .kiln. By default it is a temporary
            file, which is removed when the returned Bundle is garbage collected.
        example_inputs: For a module, a tensor, a tuple of arguments or a dict of keywords.
        dynamic_shapes: For a module, the dimensions that stay open, as `torch.export` takes them.
            A name may stand for a `Dim`, as in {"x": {0: "batch"}}.
        target: A target, or a list of CPU targets for a universal bundle.
        shapes: Fixed shapes, by the name of the input.
        dims: Fixed sizes, by the name of the dimension. Dimensions that are fixed neither here
            nor in `shapes` stay open until run time.
        outputs: The names of the values to compute, in place of the model's outputs.
        overridable: The names of initializers that become inputs which a run may leave out.
        state: The tensors that stay in a `State` between runs. It maps inputs to the outputs that
            they come from, or is "auto" to pair each input past* with its output present*.
        winograd: Whether 3x3 convolutions on a CPU may use Winograd's algorithm, which is quicker
            and rounds more.
        strassen: The same, for large products with weights and Strassen's algorithm.
        weights: A safetensors checkpoint whose tensors take the place of the model's.
        base_weights: The checkpoint that the model was exported from, to match tensors by value.
        adapter: The folder of a LoRA adapter, which is merged unless `adapter_slots` is set. Each
            run can then choose this adapter or one like it.
        shared_weights: A folder that keeps the weights, once for all bundles.
        farm: An address such as "tcp://farm:7070". It needs a `key`, $KILN_KEY or `no_auth`.
        key: The file of a key for that farm, or its content.
        timeout: The time limit, in seconds.
        flags: Any other flags of `kiln compile`, such as "--tuning=none".
    """
    if isinstance(output, tuple | list | Mapping) or hasattr(output, "__dlpack__"):
        raise TypeError("the second argument is the bundle's path; give inputs as example_inputs=")
    if not _is_from_pytorch(model) and not (example_inputs is None and dynamic_shapes is None):
        raise TypeError("example_inputs and dynamic_shapes are for a PyTorch module")
    if output is not None and not os.fspath(output).endswith(".kiln"):
        raise ValueError(f"a bundle's name ends in .kiln, and {os.fspath(output)!r} does not")
    if any(isinstance(names, str) for names in (outputs, overridable, flags)):
        raise TypeError("outputs, overridable and flags are lists of strings")
    named = {
        "weights": weights and os.fspath(weights),
        "base-weights": base_weights and os.fspath(base_weights),
        "adapter": adapter and os.fspath(adapter),
        "shared-weights": shared_weights and os.fspath(shared_weights),
        "precision": precision,
        "store": store and os.fspath(store),
        "farm": farm,
        "jobs": jobs,
        "timeout": timeout,
    }
    words = [f"--{name}={value}" for name, value in named.items() if value is not None]
    targets = [target] if isinstance(target, str) else target
    words += [f"--target={name}" for name in targets] + ["--adapter-slots"] * adapter_slots
    words += [] if isinstance(target, str) else ["--universal"]
    words += [f"--shape={name}={'x'.join(map(str, x))}" for name, x in (shapes or {}).items()]
    words += [f"--dim={name}={size}" for name, size in (dims or {}).items()]
    words += [f"--output={name}" for name in outputs] + ["--no-auth"] * no_auth
    words += [f"--overridable={name}" for name in overridable]
    words += ["--winograd"] * winograd + ["--strassen"] * strassen
    pairs = [state] if isinstance(state, str) else map("=".join, (state or {}).items())
    words += [f"--state={pair}" for pair in pairs]

    with tempfile.TemporaryDirectory(prefix="kiln-") as scratch:
        folder = Path(scratch)
        if _is_from_pytorch(model):
            model = _exported(model, example_inputs, dynamic_shapes, folder)
        elif not isinstance(model, str | os.PathLike):
            model = _saved(model, folder)
        source = Path(model).absolute()
        if source.is_dir() or source.suffix.lower() == ".toml":
            raise ValueError(f"{source} is not one model; the kiln command compiles fleets")
        path = Path(output or Path(tempfile.mkdtemp(prefix="kiln-"), "model.kiln"))
        bundle = Bundle(path.absolute(), {})
        if output is None:
            weakref.finalize(bundle, _remove, bundle.path.parent, os.getpid())
        bundle.report = _run(source, bundle.path, [*words, *flags], key, folder)
    return bundle
