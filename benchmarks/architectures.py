"""Thirty architectures outside the reference fleet, with open dimensions and random weights.

The vision models are timm's, and the text models are from transformers. Each becomes NAME.onnx with
its inputs in NAME.npz.
"""

from pathlib import Path
from typing import Any

import numpy as np
import timm
import torch
import transformers

import models

# These take any batch, height and width.
CONVOLUTIONAL = [
    "dpn68",
    "darknet17",
    "ese_vovnet19b_dw",
    "fbnetc_100",
    "gernet_s",
    "hardcorenas_a",
    "hgnetv2_b0",
    "lcnet_100",
    "mixnet_s",
    "mobilenetv4_conv_small",
    "mobileone_s1",
    "regnetx_004",
    "resnest14d",
    "rexnet_100",
    "selecsls42",
    "skresnet18",
    "fasternet_t0",
]
# These take any batch of images of one size.
OF_ONE_SIZE = [
    "xcit_nano_12_p16_224",
    "pit_ti_224",
    "pvt_v2_b0",
    "edgenext_xx_small",
    "resmlp_12_224",
    "efficientvit_b0",
]
SMALL = {"num_hidden_layers": 4, "hidden_size": 512, "num_attention_heads": 8, "vocab_size": 30000}
PLAIN = {**SMALL, "intermediate_size": 2048}
GATED = {**SMALL, "intermediate_size": 1408, "num_key_value_heads": 2, "pad_token_id": 0}
# These take any batch and length.
TEXT: dict[str, dict[str, Any]] = {
    "roberta": PLAIN,
    "mobilebert": {"num_hidden_layers": 6},
    "roformer": {**PLAIN, "embedding_size": 512},
    "opt": {**SMALL, "ffn_dim": 2048, "word_embed_proj_dim": 512},
    "phi": PLAIN,
    "mistral": GATED,
    "olmo2": GATED,
}
NAMES = [*CONVOLUTIONAL, *OF_ONE_SIZE, *TEXT]


def export_vision(name: str, path: Path) -> dict[str, torch.Tensor]:
    model: Any = models.randomised(timm.create_model(name, exportable=True)).eval()
    image = torch.randn(1, *model.pretrained_cfg["input_size"])
    axes = {0: "batch"} | ({2: "height", 3: "width"} if name in CONVOLUTIONAL else {})
    torch.onnx.export(
        model, (image,), path, input_names=["image"], dynamic_axes={"image": axes}, dynamo=False
    )
    return {"image": image}


def export_text(name: str, path: Path) -> dict[str, torch.Tensor]:
    model, inputs = models.text(transformers.AutoConfig.for_model(name, **TEXT[name]))
    axes = dict.fromkeys([0, 1], torch.export.Dim.DYNAMIC)
    torch.onnx.export(
        model.eval(),
        # A batch of one would be taken for a fixed size.
        tuple(each.repeat(2, 1) for each in inputs.values()),
        path,
        input_names=list(inputs),
        dynamic_shapes=(axes, axes),
        opset_version=20,
        verbose=False,
    )
    return inputs


def export(name: str, folder: Path) -> Path:
    """Writes the model and its inputs unless they are there, and returns the model's path."""
    path = folder / f"{name}.onnx"
    if not path.with_suffix(".npz").exists():
        folder.mkdir(parents=True, exist_ok=True)
        torch.manual_seed(0)
        inputs = (export_text if name in TEXT else export_vision)(name, path)
        arrays: dict[str, Any] = {key: value.numpy() for key, value in inputs.items()}
        np.savez(path.with_suffix(".npz"), **arrays)
    return path
