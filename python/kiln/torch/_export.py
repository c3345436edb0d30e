"""Turns one of Dynamo's graphs into a Plan. Importing this file takes seconds."""

import re
from collections.abc import Sequence
from typing import Any

import onnx_ir
import torch
from torch._prims_common import make_contiguous_strides_for
from torch.export import ExportedProgram
from torch.export.graph_signature import OutputKind
from torch.fx import GraphModule, Node

from . import _translate
from ._arguments import Arguments
from ._expressions import Printer
from ._plan import Plan, input_name, output_name
from ._reporting import Refusal, counts, summary_of
from ._trace import ORIGIN, Trace, output_layout, trace


def _origin(node: Node) -> int | None:
    return node.meta.get("custom", {}).get(ORIGIN)  # type: ignore[no-any-return]


def _refusal(reasons: dict[Node, str]) -> Refusal:
    origins = [_origin(node) for node in reasons]
    nodes = [] if None in origins else [origin for origin in origins if origin is not None]
    return Refusal("; ".join(dict.fromkeys(reasons.values())), nodes)


def _require_translatable(program: ExportedProgram) -> None:
    reasons = {
        node: f"{node.target} has no translation to ONNX"
        for node in _translate.untranslatable(program)
    }
    for node in filter(_translate.is_operator, program.graph.nodes):
        training = _translate.is_in_training(node)
        if torch.Tag.nondeterministic_seeded in node.target.tags and training is not False:
            advice = " (is the model in training mode?)" if training else ""
            reasons[node] = f"{node.target} draws from PyTorch's random numbers{advice}"
        elif "batch_norm_legit_functional" in str(node.target) and training:
            reasons[node] = "a batch norm updates its statistics (is the model in training mode?)"
    if reasons:
        raise _refusal(reasons)


def _expose_mutations(program: ExportedProgram, traced: Trace) -> list[int]:
    """Makes the new values of arguments the last outputs, and returns those arguments."""
    signature = program.graph_signature
    positions = dict(zip(signature.user_inputs, traced.inputs, strict=True))
    values = {node.name: node.meta.get("val") for node in program.graph.nodes}
    mutations = [s for s in signature.output_specs if s.kind == OutputKind.USER_INPUT_MUTATION]
    for spec in mutations:
        signature.output_specs.remove(spec)
        signature.output_specs.append(spec)
        spec.kind = OutputKind.USER_OUTPUT
        dtype, sizes, *_ = output_layout(values[spec.target])
        traced.outputs.append((dtype, sizes, make_contiguous_strides_for(sizes), None))
    return [positions[spec.target] for spec in mutations]


def _translated(program: ExportedProgram, traced: Trace) -> bytes:
    nodes = {node.name: node for node in program.graph.nodes}

    def node_in(text: str) -> Node | None:
        found = re.search(r"%(\w+) :", text)
        return nodes.get(found[1]) if found else None

    try:
        model = _translate.translate(program)
    except torch.onnx.OnnxExporterError as error:
        if (node := node_in(str(error))) is None:
            raise
        reason = f"{node.target} cannot be translated to ONNX ({summary_of(error)})"
        raise _refusal({node: reason}) from None
    outputs = [output_name(index) for index in range(len(traced.outputs))]
    _translate.name_ports(model, [input_name(position) for position in traced.inputs], outputs)
    for count, each in enumerate(model.graph.all_nodes()):
        node = node_in(each.metadata_props.get("pkg.torch.onnx.fx_node", ""))
        each.name = f"from_{node and _origin(node)}_{count}"
        each.metadata_props.clear()
    model.graph.metadata_props.clear()
    return bytes(onnx_ir.to_proto(model).SerializeToString())


def export(module: GraphModule, roles: Arguments, args: Sequence[Any]) -> Plan:
    """Raises a Refusal if it cannot. Each ONNX node is named `from_POSITION_COUNT`."""
    counts.exports += 1
    try:
        # Tracing changes global state, and this lock is how Dynamo keeps threads apart.
        with torch._dynamo.convert_frame.compile_lock, torch.inference_mode(False):
            program, traced = trace(module, roles, args)
            program = _translate.decompose(program)
            _require_translatable(program)
            mutated = _expose_mutations(program, traced)
            if not traced.outputs:
                raise Refusal("")  # The graph makes only views and numbers.
            model = _translated(program, traced)
            printer = Printer(traced.numbers)
            outputs, results = printer.print(traced.outputs), printer.print(traced.results)
            return Plan(model, printer.conditions(), outputs, mutated, results)
    except Refusal:
        raise
    except Exception as error:
        lasting = not isinstance(error, MemoryError | OSError | ImportError | Warning)
        raise Refusal(f"it cannot be exported ({summary_of(error)})", lasting=lasting) from error
