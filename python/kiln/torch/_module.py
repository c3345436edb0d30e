"""Saves a module or an ExportedProgram as ONNX, for `kiln.compile`."""

import copy
import warnings
from collections.abc import Mapping
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import onnx_ir
import torch
from torch.export import ExportedProgram, _patches
from torch.export.graph_signature import ConstantArgument, OutputKind
from torch.onnx._internal.exporter import _dynamic_shapes, _ir_passes
from torch.utils import _pytree

from ..runtime import KilnError
from . import _translate
from ._conditions import add_checks, conditions_of
from ._reporting import summary_of


def _export(module: torch.nn.Module, examples: Any, dynamic_shapes: Any) -> ExportedProgram:
    if isinstance(examples, Mapping):
        args, kwargs = (), dict(examples)
    else:
        args, kwargs = tuple(examples) if isinstance(examples, tuple | list) else (examples,), {}
    shapes, _ = _dynamic_shapes.convert_str_to_export_dim(dynamic_shapes)
    with (
        # Without these, a recurrent layer would be unrolled for the example's length.
        _patches.register_lstm_while_loop_decomposition() if shapes else nullcontext(),
        _patches.register_gru_while_loop_decomposition() if shapes else nullcontext(),
        # Without this, a size that is 1 in the example could not be open.
        torch.fx.experimental._config.patch(backed_size_oblivious=True),
    ):
        # The export would take one tensor that is given twice for a single input.
        args, kwargs = _pytree.tree_map_only(torch.Tensor, torch.clone, (args, kwargs))
        return torch.export.export(module, args, kwargs, dynamic_shapes=shapes, strict=False)


def _require_inference(program: ExportedProgram) -> None:
    for spec in program.graph_signature.output_specs:
        if spec.kind != OutputKind.USER_OUTPUT and spec.kind != OutputKind.USER_INPUT_MUTATION:
            raise KilnError(
                f"the module changes '{spec.target}' as it runs, which a bundle cannot do. If it "
                "is in training mode, call eval() first"
            )
    operators = [node for node in program.graph.nodes if _translate.is_operator(node)]
    if any(map(_translate.is_in_training, operators)):
        warnings.warn("the module is in training mode; call eval() to avoid dropout", stacklevel=4)
    if missing := sorted({str(node.target) for node in _translate.untranslatable(program)}):
        raise KilnError(f"PyTorch has no translation to ONNX for {', '.join(missing)}")


def _output_names(program: ExportedProgram, taken: list[str]) -> list[str]:
    """Names an output by its place in the result, as in "logits", "output" or "output_1"."""
    specs = [x for x in program.graph_signature.output_specs if x.kind == OutputKind.USER_OUTPUT]
    result = program.call_spec.out_spec.unflatten([spec.arg for spec in specs])
    names: list[str] = []
    for path, argument in _pytree.tree_leaves_with_path(result):
        if not isinstance(argument, ConstantArgument):
            name = "_".join(str(step).strip(".[]'") for step in path)
            name = name if name[:1].isalpha() else f"output_{name}".rstrip("_")
            while name in taken or name in names:
                name += "_output"
            names.append(name)
    return names


def _name_dimensions(model: onnx_ir.Model, program: ExportedProgram, dynamic_shapes: Any) -> None:
    """Gives the open dimensions the names that they have in `dynamic_shapes`."""
    ports = {value.name: value for value in model.graph.inputs}
    names = [spec.arg.name for spec in program.graph_signature.input_specs if spec.target is None]
    args, kwargs = program.call_spec.in_spec.unflatten([ports.get(name) for name in names])
    keywords = program.module_call_graph[0].signature.forward_arg_names
    named = dict(zip(keywords, args, strict=False)) | kwargs
    renamed: dict[str, str] = {}

    def visit(given: Any, axes: Any) -> None:
        if not isinstance(axes, dict | tuple | list):
            return
        if isinstance(given, dict) and not isinstance(axes, dict):
            given = list(given.values())
        for key, entry in axes.items() if isinstance(axes, dict) else enumerate(axes):
            if isinstance(given, onnx_ir.Value):
                name = entry if isinstance(entry, str) else getattr(entry, "__name__", "")
                if name.isidentifier() and isinstance(given.shape[key], onnx_ir.SymbolicDim):
                    renamed.setdefault(given.shape[key].value, name)
            elif isinstance(given, dict):
                visit(given.get(key), entry)
            elif isinstance(given, tuple | list):
                visit(given[key], entry)

    visit(named, dynamic_shapes)
    _ir_passes.rename_axis(model, renamed)


def save(
    source: "torch.nn.Module | ExportedProgram", examples: Any, dynamic_shapes: Any, folder: Path
) -> Path:
    """Writes the model and its weights into `folder`, and returns the model's path."""
    if isinstance(source, ExportedProgram):
        if examples is not None or dynamic_shapes is not None:
            raise TypeError("an ExportedProgram already has its example_inputs and dynamic_shapes")
    elif examples is None:
        raise TypeError("a PyTorch module needs example_inputs")
    try:
        if not isinstance(source, ExportedProgram):
            # This is the module inside what torch.compile returns.
            source = _export(getattr(source, "_orig_mod", source), examples, dynamic_shapes)
        conditions = conditions_of(source)
        # Decomposing would run the conditions, which fails for one on an item of `**kwargs`.
        program = copy.copy(source)
        program._guards_code = []
        program = _translate.decompose(program)
        _require_inference(program)
        model = _translate.translate(program)
    except (KilnError, Warning):
        raise
    except Exception as error:
        raise KilnError(f"PyTorch cannot export the module: {summary_of(error)}") from error
    inputs = [value.name for value in model.graph.inputs]
    _name_dimensions(model, source, dynamic_shapes)
    add_checks(model.graph, *conditions)
    _translate.name_ports(model, inputs, _output_names(program, inputs))
    onnx_ir.save(model, folder / "model.onnx", external_data="weights")
    return folder / "model.onnx"
