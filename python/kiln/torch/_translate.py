"""Drives the stages of PyTorch's ONNX exporter.

`torch.onnx.export` would drop changes to arguments, stop at the first operator that it lacks, and
run an optimiser whose rewrites are approximate: it removes the addition of 1e-9, for one.
"""

import functools
from collections.abc import Iterator
from typing import Any

import onnx_ir
import torch
from onnx_ir.passes import common
from onnxscript import version_converter
from torch.export import ExportedProgram
from torch.fx import Node
from torch.onnx._internal.exporter import _core, _dispatching, _registration

OPSET = 20


@functools.cache
def _registry() -> Any:
    return _registration.ONNXRegistry.from_torchlib(opset_version=OPSET)


def decompose(program: ExportedProgram) -> ExportedProgram:
    """Returns a program without effects, in the operators that the exporter prefers."""
    with torch.inference_mode(False), torch.no_grad(), torch.autocast("cpu", enabled=False):
        return _core._prepare_exported_program_for_export(program, registry=_registry())


def untranslatable(program: ExportedProgram) -> Iterator[Node]:
    for node in program.graph.nodes:
        is_operator = isinstance(node.target, torch._ops.OpOverload)
        if is_operator and _dispatching.dispatch(node, _registry())[0] is None:
            yield node


def translate(program: ExportedProgram) -> onnx_ir.Model:
    """Returns a decomposed program as a model without functions."""
    model = _core._exported_program_to_onnx_program(program, registry=_registry()).model
    common.InlinePass()(model)
    common.RemoveUnusedNodesPass()(model)
    version_converter.convert_version(model, OPSET)
    return model


def name_ports(model: onnx_ir.Model, inputs: list[str], outputs: list[str]) -> None:
    graph = model.graph
    for value, name in zip(graph.inputs, inputs, strict=True):
        value.name = name
    for index, (value, name) in enumerate(zip(list(graph.outputs), outputs, strict=True)):
        # An output may be an input, a constant or another output, and so needs a value of its own.
        copy = onnx_ir.Value(name=name, type=value.type, shape=value.shape)
        graph.append(onnx_ir.node("Identity", [value], outputs=[copy]))
        graph.outputs[index] = copy
    common.NameFixPass()(model)
