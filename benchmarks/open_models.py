"""Trained models exported with open dimensions, by either of PyTorch's exporters."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
import transformers

Inputs = dict[str, torch.Tensor]
WHISPER = "openai/whisper-tiny"


@dataclass
class OpenModel:
    module: torch.nn.Module
    open_axes: dict[str, dict[int, str]]  # For each input, the names of its open dimensions.
    inputs: Callable[[int], Inputs]  # Of another size for each of 0, 1 and 2.


class Call(torch.nn.Module):
    """Exports a function of a model and of positional tensors."""

    def __init__(self, model: torch.nn.Module, function: Callable[..., Any]) -> None:
        super().__init__()
        self.model = model.eval()
        self.function = function

    def forward(self, *tensors: torch.Tensor) -> Any:
        return self.function(self.model, *tensors)


def t5() -> OpenModel:
    def logits(model: Any, ids: torch.Tensor, mask: torch.Tensor, decoded: torch.Tensor) -> Any:
        return model(ids, attention_mask=mask, decoder_input_ids=decoded, use_cache=False).logits

    def inputs(which: int) -> Inputs:
        batch, source, target = [(2, 11, 5), (1, 40, 1), (3, 7, 19)][which]
        mask = torch.ones(batch, source, dtype=torch.int64)
        mask[0, -2:] = 0
        ids, decoded = (torch.randint(0, 30000, (batch, size)) for size in (source, target))
        return {"ids": ids, "mask": mask, "decoded": decoded}

    # torch.export fails on its fused attention.
    model = transformers.T5ForConditionalGeneration.from_pretrained(
        "google-t5/t5-small", attn_implementation="eager"
    )
    source = {0: "batch", 1: "source"}
    axes = {"ids": source, "mask": source, "decoded": {0: "batch", 1: "target"}}
    return OpenModel(Call(model, logits), axes, inputs)


def whisper_encoder() -> OpenModel:
    model = transformers.WhisperModel.from_pretrained(WHISPER).encoder
    return OpenModel(
        Call(model, lambda encoder, features: encoder(features).last_hidden_state),
        {"features": {0: "batch"}},
        lambda which: {"features": torch.randn([2, 1, 1][which], 80, 3000)},
    )


def whisper_decoder() -> OpenModel:
    """With the keys and values of the earlier tokens as inputs, and the longer ones as outputs."""
    model = transformers.WhisperModel.from_pretrained(WHISPER).decoder
    names = [f"past_{layer}_{part}" for layer in range(len(model.layers)) for part in "kv"]

    def step(decoder: Any, ids: torch.Tensor, audio: torch.Tensor, *past: torch.Tensor) -> Any:
        own = transformers.DynamicCache()
        for layer in range(len(past) // 2):
            own.update(past[2 * layer], past[2 * layer + 1], layer)
        cache = transformers.EncoderDecoderCache(own, transformers.DynamicCache())
        hidden = decoder(ids, encoder_hidden_states=audio, past_key_values=cache).last_hidden_state
        return hidden, *(part for layer in own.layers for part in (layer.keys, layer.values))

    def inputs(which: int) -> Inputs:
        batch, tokens, past = [(2, 3, 5), (1, 1, 17), (3, 1, 2)][which]
        given = {
            "ids": torch.randint(0, 50000, (batch, tokens)),
            "audio": torch.randn(batch, 1500, 384),
        }
        return given | {name: torch.randn(batch, 6, past, 64) for name in names}

    axes = {"ids": {0: "batch", 1: "tokens"}, "audio": {0: "batch"}}
    return OpenModel(
        Call(model, step), axes | {name: {0: "batch", 2: "past"} for name in names}, inputs
    )


def detr() -> OpenModel:
    def detect(model: Any, pixels: torch.Tensor) -> Any:
        found = model(pixels)
        return found.logits, found.pred_boxes

    model = transformers.DetrForObjectDetection.from_pretrained("facebook/detr-resnet-50")
    shapes = [(2, 3, 224, 256), (1, 3, 301, 203), (1, 3, 128, 160)]
    axes = {"pixels": {0: "batch", 2: "height", 3: "width"}}
    return OpenModel(
        Call(model, detect), axes, lambda which: {"pixels": torch.randn(shapes[which])}
    )


MODELS: dict[str, Callable[[], OpenModel]] = {
    "t5": t5,
    "whisper_encoder": whisper_encoder,
    "whisper_decoder": whisper_decoder,
    "detr": detr,
}


def export(name: str, folder: Path, dynamo: bool) -> Path:
    """Writes the model unless it is there, with its inputs in NAME.0.pt to NAME.2.pt."""
    path = folder / f"{name}{'' if dynamo else '-script'}.onnx"
    if path.with_suffix(".2.pt").exists():
        return path
    torch.manual_seed(0)
    model = MODELS[name]()
    inputs = model.inputs(0)
    axes = [dict.fromkeys(model.open_axes[key], torch.export.Dim.DYNAMIC) for key in inputs]
    open_axes = {"dynamic_shapes": (tuple(axes),)} if dynamo else {"dynamic_axes": model.open_axes}
    folder.mkdir(parents=True, exist_ok=True)
    arguments = tuple(inputs.values())
    torch.onnx.export(
        model.module.eval(),
        arguments,
        path,
        input_names=list(inputs),
        opset_version=20,
        dynamo=dynamo,
        verbose=False,
        **open_axes,
    )
    for which in range(3):
        torch.save(model.inputs(which), path.with_suffix(f".{which}.pt"))
    return path
