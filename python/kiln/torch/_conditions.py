"""Makes a model check, in every run, what its export has assumed of its open dimensions.

PyTorch's ONNX exporter drops these conditions. A module that branches on a size would then take the
example's branch for every size.
"""

import ast
import functools
import re
import warnings
from collections.abc import Mapping
from typing import Any

import onnx_ir
import torch
from torch.export import ExportedProgram, _unlift
from torch.utils import _pytree

_OPERATORS: dict[Any, str] = {
    **{ast.Add: "Add", ast.Sub: "Sub", ast.Mult: "Mul", ast.Mod: "Mod"},
    **{ast.And: "And", ast.Or: "Or", ast.Not: "Not", ast.USub: "Neg"},
    **{ast.Eq: "Equal", ast.Lt: "Less", ast.Gt: "Greater"},
    **{ast.LtE: "LessOrEqual", ast.GtE: "GreaterOrEqual"},
    **{"min": "Min", "max": "Max", "torch.sym_min": "Min", "torch.sym_max": "Max"},
}


def conditions_of(program: ExportedProgram) -> tuple[list[str], dict[str, str]]:
    """Returns the conditions that PyTorch itself checks, and the inputs that they refer to.

    A condition is Python, such as `L['x'].size()[0] >= 5`. The dict maps `L['x']` to the name of
    that input.
    """
    names = {spec.arg.name for spec in program.graph_signature.input_specs if spec.target is None}
    inputs = [node for node in program.graph.find_nodes(op="placeholder") if node.name in names]
    args, kwargs = program.call_spec.in_spec.unflatten(inputs)
    keywords = program.module_call_graph[0].signature.forward_arg_names or []
    keywords = [*keywords, *(f"arg_{index}" for index in range(len(keywords), len(args)))]
    named = dict(zip(keywords, args, strict=False)) | kwargs
    paths = [path for path, _ in _pytree.tree_leaves_with_path(named)]
    sources = {f"L{_pytree.keystr(path)}": x.name for path, x in zip(paths, inputs, strict=True)}
    constants = tuple(
        f"{source} == "
        for source, node in zip(sources, inputs, strict=True)
        if not isinstance(node.meta["val"], torch.Tensor | torch.SymInt)
    )

    def flattened(found: re.Match[str]) -> str:
        """The program lists the items of `*args` and `**kwargs` as arguments of their own."""
        name, index, keyword = found.groups()
        return found[0] if name in named else f"L[{keyword or f'{name}_{index}'!r}]"

    observed = [_unlift._replace_sources(each, paths) for each in program._guards_code]
    observed = [re.sub(r"L\['(\w+)'\]\[(?:(\d+)|'(\w+)')\]", flattened, each) for each in observed]
    conditions = [
        *_unlift._get_input_guards_for_graph(inputs, program.range_constraints, paths),
        *observed,
    ]
    return [each for each in dict.fromkeys(conditions) if not each.startswith(constants)], sources


class _Builder:
    """Translates a condition into nodes whose values have one element."""

    def __init__(self, inputs: Mapping[str, onnx_ir.Value]) -> None:
        self.nodes: list[onnx_ir.Node] = []
        self._inputs = inputs

    def add(self, operator: str, *operands: onnx_ir.Value, **attributes: Any) -> onnx_ir.Value:
        self.nodes.append(onnx_ir.node(operator, operands, attributes))
        return self.nodes[-1].outputs[0]

    def constant(self, number: int) -> onnx_ir.Value:
        return self.add("Constant", value_ints=[number])

    def value(self, tree: ast.expr) -> onnx_ir.Value:
        """Raises KeyError for a form that it does not know."""
        match tree:
            case ast.Constant(value=int(number)):
                return self.constant(number)
            case ast.Subscript(ast.Call(ast.Attribute(tensor, "size")), ast.Constant(int(axis))):
                return self.add(
                    "Shape", self._inputs[ast.unparse(tensor)], start=axis, end=axis + 1
                )
            case ast.BinOp(left, ast.FloorDiv(), right):
                x, y = self.value(left), self.value(right)
                return self.add("Div", self.add("Sub", x, self.add("Mod", x, y)), y)
            case ast.Compare(left, [ast.NotEq()], [right]):
                return self.add("Not", self.add("Equal", self.value(left), self.value(right)))
            case ast.BinOp(left, operator, right) | ast.Compare(left, [operator], [right]):
                return self._fold(type(operator), [left, right])
            case ast.BoolOp(connective, operands):
                return self._fold(type(connective), operands)
            case ast.Call(function, operands):
                return self._fold(ast.unparse(function), operands)
            case ast.UnaryOp(sign, operand):
                return self.add(_OPERATORS[type(sign)], self.value(operand))
        return self.add("Reshape", self._inputs[ast.unparse(tree)], self.constant(1))

    def _fold(self, operator: Any, operands: list[ast.expr]) -> onnx_ir.Value:
        combine = functools.partial(self.add, _OPERATORS[operator])
        return functools.reduce(combine, map(self.value, operands))


def add_checks(graph: onnx_ir.Graph, conditions: list[str], sources: Mapping[str, str]) -> None:
    ports = {value.name: value for value in graph.inputs}
    inputs = {source: ports[name] for source, name in sources.items() if name in ports}
    checks = []
    for condition in conditions:
        text = condition.replace(".size()", ".shape")
        for source, name in sources.items():
            text = text.replace(source, name)
        builder = _Builder(inputs)
        try:
            holds = builder.value(ast.parse(condition, mode="eval").body)
        except KeyError:
            message = f"the export is right only if {text}, and the bundle does not check that"
            warnings.warn(message, stacklevel=4)
            continue
        # Kiln checks the sizes of a Reshape even if nothing uses its result.
        size = builder.add("Cast", holds, to=onnx_ir.DataType.INT64)
        builder.add("Reshape", builder.constant(0), size, allowzero=1)
        builder.nodes[-1].name = f"the export needs {text}"
        checks += builder.nodes
    # These come first, so that their errors are the ones that a run reports.
    if checks and len(graph):
        graph.insert_before(graph[0], checks)
