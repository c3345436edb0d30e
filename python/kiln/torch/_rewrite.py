"""Rewrites of Dynamo's graphs. None of them reorders nodes, because nodes may have effects."""

import itertools
import operator
from collections.abc import Callable, Collection, Sequence
from typing import Any

import torch
from torch.fx import Graph, GraphModule, Node

from ._reporting import counts
from ._support import switches_mode, tensors_in, value_of

# A shorter run of nodes without weights gains less than the call of a bundle costs.
LEAST_OPERATIONS = 4

Function = Callable[..., Any]


def is_weight(node: Node) -> bool:
    """Returns whether a placeholder is a parameter, a buffer or another tensor of a module."""
    value = value_of(node)
    marked = "_dynamo_static_input_type" in node.meta.get("tensor_dict", ())
    return (
        isinstance(value, torch.Tensor)
        and (marked or isinstance(value, torch.nn.Parameter))
        and all(isinstance(size, int) for size in (*value.shape, *value.stride()))
    )


def _is_wrapped_float(node: Node) -> bool:
    value = value_of(node)
    return (
        isinstance(value, torch.Tensor)
        and (value.dtype, value.dim()) == (torch.float64, 0)
        and bool(node.users)
        and all((user.op, user.target) == ("call_method", "item") for user in node.users)
    )


def unwrap_floats(module: GraphModule) -> tuple[GraphModule, list[int]]:
    """Dynamo passes a float that may change as a tensor. Returns a graph that takes the float.

    The list has the positions of those arguments.
    """
    inputs = module.graph.find_nodes(op="placeholder")
    positions = [position for position, node in enumerate(inputs) if _is_wrapped_float(node)]
    if not positions:
        return module, []
    graph = Graph()
    copies: dict[Node, Node] = {}
    graph.output(graph.graph_copy(module.graph, copies))
    for position in positions:
        number = copies[inputs[position]]
        number.type = None
        for item in list(number.users):
            number.meta = {"example_value": value_of(item)}
            item.replace_all_uses_with(number)
            graph.erase_node(item)
    return GraphModule(module, graph), positions


def _is_worth_compiling(nodes: Sequence[Node]) -> bool:
    operands = [operand for node in nodes for operand in node.all_input_nodes]
    if any(each.op == "placeholder" and is_weight(each) for each in operands):
        return True
    return sum(bool(tensors_in(value_of(node))) for node in nodes) >= LEAST_OPERATIONS


def _extract(nodes: Sequence[Node]) -> tuple[GraphModule, list[Node], list[Node]]:
    """Returns a graph of just these nodes, the nodes that feed it, and those that it returns."""
    inside = set(nodes)
    operands = (operand for node in nodes for operand in node.all_input_nodes)
    inputs = [each for each in dict.fromkeys(operands) if each not in inside]
    outputs = [node for node in nodes if not inside.issuperset(node.users)]
    graph = Graph()
    copies = {}
    for position, node in enumerate(inputs):
        copies[node] = graph.placeholder(f"input_{position}")
        copies[node].meta = dict(node.meta)
    for node in nodes:
        copies[node] = graph.node_copy(node, copies.__getitem__)
    graph.output(tuple(copies[node] for node in outputs))
    return GraphModule(torch.nn.Module(), graph), inputs, outputs


def _named(function: Function) -> Function:
    """FX calls only what has a name."""

    def part(*args: Any) -> Any:
        return function(*args)

    return part


def in_pytorch(module: GraphModule) -> Function:
    def run(*args: Any) -> Any:
        counts.pytorch_runs += 1
        return module.forward(*args)

    return run


def split(
    module: GraphModule, refused: Collection[int], compile_part: Callable[[GraphModule], Function]
) -> Function | None:
    """Returns a function that leaves the nodes at the `refused` positions to PyTorch.

    Each run of nodes between them goes to `compile_part`. Returns None if no run is worth that.
    """
    kept: set[Node] = set()
    for position, node in enumerate(module.graph.nodes):
        takes_apart = (
            node.target is operator.getitem
            and node.args[0] in kept
            and isinstance(value_of(node.args[0]), tuple | list)
        )
        at_edge = node.op in ("placeholder", "output")
        if position in refused or at_edge or takes_apart or switches_mode(node):
            kept.add(node)

    graph = Graph()
    copies: dict[Node, Node] = {}
    parts = 0
    for is_kept, run in itertools.groupby(list(module.graph.nodes), kept.__contains__):
        nodes = list(run)
        if is_kept or not _is_worth_compiling(nodes):
            for node in nodes:
                copies[node] = graph.node_copy(node, copies.__getitem__)
            continue
        part, inputs, outputs = _extract(nodes)
        call = graph.call_function(_named(compile_part(part)), tuple(map(copies.get, inputs)))
        for position, node in enumerate(outputs):
            copies[node] = graph.call_function(operator.getitem, (call, position))
        parts += 1
    return in_pytorch(GraphModule(module, graph)) if parts else None
