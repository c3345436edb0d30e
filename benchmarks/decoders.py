"""Steps of a language model in Kiln and in ONNX Runtime, behind one interface."""

import json
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import onnx
import onnxruntime

from kiln_python import kiln

Array: TypeAlias = np.ndarray[Any, Any]


class Decoder:
    """Feeds tokens to a model, and keeps its cache and its attention mask between steps."""

    def __init__(self, inputs: list[str]) -> None:
        self._has_positions = "position_ids" in inputs
        self.mask = np.zeros((0, 0), np.int64)

    def step(self, ids: Array, mask: Array | None = None) -> Array:
        """Returns the logits of `ids`, [batch, tokens]. `mask` is 0 for those that are padding."""
        mask = np.ones_like(ids) if mask is None else mask
        self.mask = np.concatenate([self.mask, mask], 1) if self.mask.size else mask
        feed = {"input_ids": ids, "attention_mask": self.mask}
        if self._has_positions:
            feed["position_ids"] = (self.mask.cumsum(1)[:, -ids.shape[1] :] - 1).clip(0)
        return self._run(feed)

    def reset(self) -> None:
        self.mask = self.mask[:, :0]

    def _run(self, feed: dict[str, Array]) -> Array:
        raise NotImplementedError


class WithState(Decoder):
    """For a bundle that was compiled with `--state auto`."""

    def __init__(self, bundle: Path, threads: int = 1) -> None:
        self.session = kiln.load(bundle, threads=threads)
        self.state = self.session.new_state()
        super().__init__([port.name for port in self.session.get_inputs()])

    def reset(self) -> None:
        super().reset()
        self.state.reset()

    def rewind(self, length: int) -> None:
        self.mask = self.mask[:, :length]
        self.state.truncate(length)

    def _run(self, feed: dict[str, Array]) -> Array:
        return np.asarray(self.session.run(["logits"], feed, state=self.state)[0])


class FeedingBack(Decoder):
    """For a session of either runtime, whose outputs present* are the next inputs past*."""

    def __init__(self, session: Any, model: Path) -> None:
        graph = onnx.load(model, load_external_data=False).graph
        self._session = session
        self._ports = [port for port in session.get_inputs() if port.name.startswith("past")]
        self._outputs = [port.name.replace("past_key_values", "present") for port in self._ports]
        self._head_size = self._ports[0].shape[3]
        if isinstance(self._head_size, str):  # GenAI's builder leaves it open.
            config = json.loads(model.with_name("genai_config.json").read_text())
            self._head_size = config["model"]["decoder"]["head_size"]
        # A cache that evicts has a fixed capacity. This gives it a little more than its window.
        self.capacities = {
            name: attribute(node, "local_window_size") + 3
            for node in graph.node
            if attribute(node, "sliding_window_cache")
            for name in node.input[3:5]
        }
        self.past: dict[str, Array] = {}
        super().__init__([port.name for port in session.get_inputs()])

    def reset(self) -> None:
        super().reset()
        self.past = {}

    def rewind(self, length: int) -> None:
        self.mask = self.mask[:, :length]
        self.past = {name: x[:, :, :length].copy() for name, x in self.past.items()}

    def _run(self, feed: dict[str, Array]) -> Array:
        batch = len(feed["input_ids"])
        past = self.past or {
            port.name: np.zeros(
                (batch, port.shape[1], self.capacities.get(port.name, 0), self._head_size),
                np.float16 if port.type == "tensor(float16)" else np.float32,
            )
            for port in self._ports
        }
        logits, *present = self._session.run(["logits", *self._outputs], feed | past)
        self.past = dict(zip(past, present, strict=True))
        return np.asarray(logits)


def attribute(node: onnx.NodeProto, name: str) -> int:
    return next((each.i for each in node.attribute if each.name == name), 0)


def in_onnxruntime(model: Path, threads: int = 1) -> FeedingBack:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 3
    options.enable_mem_reuse = model.parent.name != "genai_fp16"  # It confuses two of its sizes.
    # By default it would round the activations of dequantised weights, which ONNX does not allow.
    options.add_session_config_entry("session.qdq_matmulnbits_accuracy_level", "1")
    return FeedingBack(onnxruntime.InferenceSession(model, options), model)
