"""Exports the models that the benchmark and the real-model checks use.

Nothing here is committed as data: trained weights download from Hugging Face, and the other
models get seeded random weights. Each model becomes NAME.onnx with its inputs in NAME.npz.
"""

import argparse
import os
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any

import huggingface_hub
import numpy as np
import timm
import torch
import torchvision
import transformers

TOKENS = 128
DEFAULT_FOLDER = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")) / "kiln-models"

Inputs = dict[str, torch.Tensor]


def randomised(module: torch.nn.Module) -> torch.nn.Module:
    """Replaces zero biases and identity norms, which would hide faults."""
    with torch.no_grad():
        for name, tensor in [*module.named_parameters(), *module.named_buffers()]:
            if tensor.dim() != 1 or not tensor.is_floating_point() or "inv_freq" in name:
                continue
            if name.endswith(("running_var", "weight")):
                tensor.uniform_(0.7, 1.3)
            else:
                tensor.normal_(0, 0.1)
    return module


class LastHiddenState(torch.nn.Module):
    def __init__(self, model: torch.nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, input_ids: torch.Tensor, attention_mask: torch.Tensor) -> Any:
        return self.model(input_ids=input_ids, attention_mask=attention_mask).last_hidden_state


def image() -> Inputs:
    return {"image": torch.randn(1, 3, 224, 224)}


def tokens() -> Inputs:
    mask = torch.ones(1, TOKENS, dtype=torch.int64)
    mask[:, TOKENS - 9 :] = 0
    return {"input_ids": torch.randint(0, 30000, (1, TOKENS)), "attention_mask": mask}


def trained(name: str) -> tuple[torch.nn.Module, Inputs]:
    return timm.create_model(name, pretrained=True), image()


def vision(name: str) -> tuple[torch.nn.Module, Inputs]:
    model = randomised(torchvision.models.get_model(name))
    for layer in model.modules():
        if isinstance(layer, torch.nn.Linear) and not layer.weight.any():
            torch.nn.init.normal_(layer.weight, 0, 0.02)
    return model, image()


def text(config: Any) -> tuple[torch.nn.Module, Inputs]:
    config.use_cache = False
    return LastHiddenState(randomised(transformers.AutoModel.from_config(config))), tokens()


MODULES: dict[str, Callable[[], tuple[torch.nn.Module, Inputs]]] = {
    "resnet18": lambda: trained("resnet18.a1_in1k"),
    "resnet50": lambda: trained("resnet50.a1_in1k"),
    "mobilenet_v2": lambda: vision("mobilenet_v2"),
    "efficientnet_b0": lambda: vision("efficientnet_b0"),
    "convnext_tiny": lambda: vision("convnext_tiny"),
    "vit_b_32": lambda: vision("vit_b_32"),
    "bert": lambda: text(transformers.BertConfig()),
    "gpt2": lambda: text(transformers.GPT2Config()),
    "llama": lambda: text(
        transformers.LlamaConfig(
            num_hidden_layers=8,
            hidden_size=576,
            intermediate_size=1536,
            num_attention_heads=9,
            num_key_value_heads=3,
        )
    ),
}
FLEET = [*MODULES, "minilm"]
# For the GPU emulator.
SMALL_TEXT = {
    "num_hidden_layers": 2,
    "hidden_size": 192,
    "intermediate_size": 320,
    "num_attention_heads": 6,
}
SMALL_MODULES: dict[str, Callable[[], tuple[torch.nn.Module, Inputs]]] = {
    "small_resnet": lambda: (
        randomised(torchvision.models.ResNet(torchvision.models.resnet.Bottleneck, [1, 1, 1, 1])),
        {"image": torch.randn(1, 3, 56, 56)},
    ),
    "small_bert": lambda: text(transformers.BertConfig(**SMALL_TEXT)),
    "small_llama": lambda: text(transformers.LlamaConfig(**SMALL_TEXT, num_key_value_heads=2)),
}


def module(name: str, seed: int = 0) -> tuple[torch.nn.Module, Inputs]:
    """MiniLM is published as ONNX, so its module has the architecture but not the weights."""
    torch.manual_seed(seed)
    small = transformers.BertConfig(num_hidden_layers=6, hidden_size=384, intermediate_size=1536)
    model, inputs = text(small) if name == "minilm" else (MODULES | SMALL_MODULES)[name]()
    return model.eval(), inputs


def minilm_inputs(batch: int, length: int) -> dict[str, np.ndarray]:
    ids = np.random.default_rng(0).integers(0, 30000, (batch, length))
    mask = np.ones_like(ids)
    mask[0, length - length // 8 :] = 0
    return {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)}


def export(name: str, folder: Path, seed: int = 0, dynamo: bool = True) -> Path:
    """Writes the model and its inputs unless they are there, and returns the model's path."""
    path = folder / f"{name}{'' if dynamo else '-script'}.onnx"
    if path.with_suffix(".npz").exists():
        return path
    folder.mkdir(parents=True, exist_ok=True)
    if name == "minilm":
        published = huggingface_hub.hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
        shutil.copyfile(published, path)
        arrays = minilm_inputs(1, TOKENS)
    else:
        model, inputs = module(name, seed)
        torch.onnx.export(
            model,
            tuple(inputs.values()),
            path,
            input_names=list(inputs),
            opset_version=20,
            dynamo=dynamo,
            verbose=False,
        )
        arrays = {key: value.numpy() for key, value in inputs.items()}
    np.savez(path.with_suffix(".npz"), **arrays)
    return path


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*", default=FLEET, metavar="NAME")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    for name in arguments.names:
        print(export(name, arguments.folder, arguments.seed))


if __name__ == "__main__":
    main()
