"""ONNX's backend interface: `prepare`, `run_model`, `run_node` and `supports_device`."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import onnx
from onnx.backend import base

from .compiler import compile
from .runtime import KilnError, Session, load


class KilnRep(base.BackendRep):  # type: ignore[misc, unused-ignore]
    """A compiled and loaded model, as `prepare` returns it."""

    def __init__(self, session: Session) -> None:
        self.session = session
        self._inputs = [port.name for port in session.get_inputs()]
        self._result = base.namedtupledict("Outputs", [x.name for x in session.get_outputs()])

    def run(self, inputs: Any, **_: Any) -> tuple[Any, ...]:
        """Runs the model on a mapping by name, a list in the model's order, or its only input."""
        if not isinstance(inputs, Mapping):
            values = inputs if isinstance(inputs, list | tuple) else [inputs]
            if len(values) != len(self._inputs):
                raise KilnError(f"the model takes {self._inputs}, and {len(values)} are given")
            inputs = dict(zip(self._inputs, values, strict=True))
        result: tuple[Any, ...] = self._result(*self.session.run(None, inputs))
        return result


def _model_of(node: onnx.NodeProto, inputs: Mapping[str, Any], opset: int) -> onnx.ModelProto:
    """Returns a model of one node.

    The inputs become constants, because Kiln must know axes and shapes when it compiles.
    """
    constants = [onnx.numpy_helper.from_array(np.asarray(x), name) for name, x in inputs.items()]
    outputs = [onnx.helper.make_empty_tensor_value_info(name) for name in node.output if name]
    graph = onnx.helper.make_graph([node], "node", [], outputs, constants)
    return onnx.helper.make_model(graph, opset_imports=[onnx.helper.make_opsetid("", opset)])


class KilnBackend(base.Backend):  # type: ignore[misc, unused-ignore]
    """Kiln as an ONNX backend. Keyword arguments other than `threads` go to `kiln.compile`."""

    @classmethod
    def supports_device(cls, device: str) -> bool:
        """Returns True only for the CPU.

        To use a GPU, give `prepare` a `target` too, because ONNX's "CUDA" does not say which kind.
        """
        return device.partition(":")[0] == "CPU"

    @classmethod
    def prepare(cls, model: onnx.ModelProto, device: str = "CPU", **kwargs: Any) -> KilnRep:
        kind, _, number = device.partition(":")
        target = kwargs.get("target", "host")
        if kind != ("CUDA" if target.startswith("cuda") else "CPU"):
            raise KilnError(f"the target {target} is not for the device {device}")
        # ONNX's test runner hands its tolerances to every backend.
        options = {name: x for name, x in kwargs.items() if name not in ("threads", "rtol", "atol")}
        bundle = compile(model, **options)
        return KilnRep(load(bundle, threads=kwargs.get("threads", 0), gpu=int(number or 0)))

    @classmethod
    def run_node(
        cls,
        node: onnx.NodeProto,
        inputs: Any,
        device: str = "CPU",
        outputs_info: Any = None,
        **kwargs: Any,
    ) -> tuple[Any, ...]:
        if not isinstance(inputs, Mapping):
            inputs = dict(zip(filter(None, node.input), inputs, strict=True))
        opset = kwargs.pop("opset_version", onnx.defs.onnx_opset_version())
        return cls.prepare(_model_of(node, inputs, opset), device, **kwargs).run({})


is_compatible = KilnBackend.is_compatible
prepare = KilnBackend.prepare
run_model = KilnBackend.run_model
run_node = KilnBackend.run_node
supports_device = KilnBackend.supports_device
