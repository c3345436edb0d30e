"""Seeded models: a fleet in which each has an architecture of its own, and some to measure."""

import itertools
import math
from pathlib import Path
from typing import Any

import numpy as np
import onnx


class Builder:
    def __init__(self, seed: int) -> None:
        self.random = np.random.default_rng(seed)
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[onnx.TensorProto] = []

    def between(self, low: int, high: int) -> int:
        return int(self.random.integers(low, high + 1))

    def constant(self, array: np.ndarray) -> str:
        name = f"c{len(self.constants)}"
        self.constants.append(onnx.numpy_helper.from_array(array, name))
        return name

    def weight(self, *shape: int) -> str:
        return self.constant(self.random.standard_normal(shape, np.float32) / 16)

    def op(self, kind: str, *inputs: str, **attributes: Any) -> str:
        name = f"v{len(self.nodes)}"
        self.nodes.append(onnx.helper.make_node(kind, inputs, [name], **attributes))
        return name

    def linear(self, x: str, inputs: int, outputs: int) -> str:
        return self.op(
            "Add", self.op("MatMul", x, self.weight(inputs, outputs)), self.weight(outputs)
        )

    def conv(self, x: str, inputs: int, outputs: int, size: int, stride: int = 1) -> str:
        weights = self.weight(outputs, inputs, size, size), self.weight(outputs)
        return self.op("Conv", x, *weights, pads=[size // 2] * 4, strides=[stride] * 2)

    def save(self, shape: list[int], output: str, path: Path) -> None:
        port = onnx.helper.make_tensor_value_info
        ports = (
            [port("x", onnx.TensorProto.FLOAT, shape)],
            [port(output, onnx.TensorProto.FLOAT, None)],
        )
        graph = onnx.helper.make_graph(self.nodes, "g", *ports, self.constants)
        onnx.save(
            onnx.helper.make_model(graph, opset_imports=[onnx.helper.make_opsetid("", 20)]), path
        )


def residual_network(b: Builder, scale: int) -> tuple[list[int], str]:
    width = 4 * b.between(1, 2 * scale)
    x = b.op("Relu", b.conv("x", 3, width, 7, 2))
    for _ in range(scale):
        wider = width + 8 * b.between(1, 2 * scale)
        x, width = b.conv(x, width, wider, 1, 2), wider
        for _ in range(b.between(1, scale)):
            inner = b.op("Relu", b.conv(x, width, width // 2, 1))
            inner = b.op("Relu", b.conv(inner, width // 2, width // 2, 3))
            x = b.op("Relu", b.op("Add", x, b.conv(inner, width // 2, width, 1)))
    pooled = b.op("Flatten", b.op("GlobalAveragePool", x))
    side = 16 * b.between(6, 20)
    return [1, 3, side, side], b.linear(pooled, width, b.between(10, 1000))


def transformer(b: Builder, scale: int) -> tuple[list[int], str]:
    heads, tokens = b.between(1, scale), 8 * b.between(2, 64)
    width = heads * 8 * b.between(2, 6)
    hidden = 16 * b.between(width // 8, width // 4)
    split, joined = b.constant(np.array([tokens, heads, -1])), b.constant(np.array([tokens, width]))
    x = "x"
    for _ in range(b.between(scale, 3 * scale)):
        normal = b.op("LayerNormalization", x, b.weight(width), b.weight(width))
        q, k, v = (
            b.op("Transpose", b.op("Reshape", b.linear(normal, width, width), split), perm=order)
            for order in ([1, 0, 2], [1, 2, 0], [1, 0, 2])
        )
        mixed = b.op("MatMul", b.op("Softmax", b.op("MatMul", q, k)), v)
        mixed = b.op("Reshape", b.op("Transpose", mixed, perm=[1, 0, 2]), joined)
        x = b.op("Add", x, b.linear(mixed, width, width))
        normal = b.op("LayerNormalization", x, b.weight(width), b.weight(width))
        x = b.op("Add", x, b.linear(b.op("Gelu", b.linear(normal, width, hidden)), hidden, width))
    return [tokens, width], x


def write_fleet(folder: Path, seeds: range, scale: int) -> Path:
    """Half are residual networks of `scale` stages, half transformers of up to as many heads."""
    folder.mkdir(parents=True, exist_ok=True)
    for seed in seeds:
        builder = Builder(seed)
        builder.save(
            *(residual_network, transformer)[seed % 2](builder, scale), folder / f"m{seed}.onnx"
        )
    return folder


def write_perceptron(path: Path, widths: list[int]) -> None:
    builder, x = Builder(0), "x"
    for inputs, outputs in itertools.pairwise(widths):
        x = builder.op("Relu", builder.linear(x, inputs, outputs))
    builder.save([8, widths[0]], x, path)


def write_matmul(path: Path, size: int) -> tuple[dict[str, np.ndarray], np.ndarray]:
    """Returns inputs, and the result for them."""
    builder = Builder(0)
    x, weight = builder.random.standard_normal((2, size, size), np.float32)
    builder.save([size, size], builder.op("MatMul", "x", builder.constant(weight)), path)
    return {"x": x}, x @ weight


def write_large(path: Path, layers: int = 75, width: int = 4096) -> Path:
    """5 GB, of which one layer at a time is in memory here."""
    builder, x = Builder(0), "x"
    weight = builder.random.standard_normal((width, width), np.float32)
    path.parent.mkdir(parents=True)
    with path.with_name(path.name + ".data").open("wb") as data:
        for layer in range(layers):
            x = builder.op("Relu", builder.op("MatMul", x, builder.constant(weight + layer)))
            tensor = builder.constants[-1]
            onnx.external_data_helper.set_external_data(
                tensor, Path(data.name).name, data.tell(), weight.nbytes
            )
            data.write(tensor.raw_data)
            tensor.ClearField("raw_data")
            builder.constants[-1] = onnx.TensorProto.FromString(tensor.SerializeToString())
    builder.save([1, width], x, path)
    return path


def largest_tensor_bytes(path: Path) -> int:
    return max(
        math.prod(tensor.dims)
        * int(onnx.helper.tensor_dtype_to_np_dtype(tensor.data_type).itemsize)
        for tensor in onnx.load(path, load_external_data=False).graph.initializer
    )
