"""Language models in the forms in which they are shipped. They are made once, in a cache.

A model is SmolLM2-135M, or a small one of a well-known family with random weights. Its forms are
the outputs of ONNX Runtime GenAI's builder, and plain graphs from both of PyTorch's exporters.
"""

import os
import subprocess
import sys
import warnings
from pathlib import Path
from typing import Any

FOLDER = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")) / "kiln-language"
SMOLLM = "HuggingFaceTB/SmolLM2-135M-Instruct"

SMALL = {
    "vocab_size": 200,
    "hidden_size": 96,
    "intermediate_size": 160,
    "num_hidden_layers": 2,
    "num_attention_heads": 6,
    "num_key_value_heads": 2,
    "max_position_embeddings": 1024,
    "initializer_range": 0.15,
    "pad_token_id": 0,
    "bos_token_id": 1,
    "eos_token_id": 2,
}
# For each family: its class in transformers, and what sets it apart.
FAMILIES: dict[str, tuple[str, dict[str, Any]]] = {
    "llama": ("Llama", {"tie_word_embeddings": True}),
    "qwen2": ("Qwen2", {"num_key_value_heads": 3}),
    "qwen3": ("Qwen3", {"head_dim": 32, "num_key_value_heads": 1}),
    "gemma2": (
        "Gemma2",
        {"head_dim": 48, "sliding_window": 21, "attn_logit_softcapping": 2.0},
    ),
    "gemma3": (
        "Gemma3",
        {
            "head_dim": 32,
            "sliding_window": 40,
            "layer_types": ["sliding_attention", "full_attention"],
        },
    ),
    "phi": ("Phi", {"num_attention_heads": 3, "num_key_value_heads": 3}),
    "phi3": ("Phi3", {"original_max_position_embeddings": 1024, "num_key_value_heads": 6}),
    "phi3_long": (
        "Phi3",
        {
            "original_max_position_embeddings": 256,
            "rope_parameters": {
                "rope_type": "longrope",
                "type": "longrope",
                "rope_theta": 1e4,
                "short_factor": [1.0] * 8,
                "long_factor": [2.0] * 8,
            },
        },
    ),
    "granite_moe": (
        "GraniteMoeHybrid",
        {
            "layer_types": ["attention"] * 2,
            "position_embedding_type": "rope",
            "num_local_experts": 6,
            "mamba_n_heads": 6,
            "shared_intermediate_size": 64,
        },
    ),
    "gpt_oss": (
        "GptOss",
        {"head_dim": 16, "sliding_window": 33, "num_local_experts": 6, "num_experts_per_tok": 2},
    ),
}
# For each form that GenAI's builder makes: its precision, and its further options.
BUILT: dict[str, tuple[str, list[str]]] = {
    "genai_fp32": ("fp32", []),
    "genai_fp16": ("fp16", []),
    "genai_int4": ("int4", []),
    "genai_int8": ("int8", []),
    "genai_uint4": ("int4", ["is_symmetric=false", "block_size=16"]),
    "genai_qdq": ("int4", ["use_qdq=true"]),
}
# For each plain form: whether torch.export makes it, and how transformers writes attention.
EXPORTED = {
    "dynamo_eager": (True, "eager"),
    "dynamo_sdpa": (True, "sdpa"),
    "script_eager": (False, "eager"),
    "script_sdpa": (False, "sdpa"),
}


def source_of(name: str) -> str:
    """Returns what transformers loads the model from."""
    if name == "smollm":
        return SMOLLM
    folder = FOLDER / name / "source"
    if not (folder / "tokenizer.json").exists():
        import torch
        import transformers

        family, own = FAMILIES[name]
        model = getattr(transformers, f"{family}ForCausalLM")
        torch.manual_seed(0)
        made = model(model.config_class(**{**SMALL, **own}))
        # Biases start as zeros and the scales of norms as ones, which would hide mistakes.
        for vector in (each for each in made.parameters() if each.ndim == 1):
            vector.data += 0.2 * torch.randn_like(vector)
        made.save_pretrained(folder)
        transformers.AutoTokenizer.from_pretrained(SMOLLM).save_pretrained(folder)
    return str(folder)


def build(name: str, form: str, folder: Path) -> None:
    precision, options = BUILT[form]
    command = [sys.executable, "-m", "onnxruntime_genai.models.builder", "-e", "cpu"]
    command += ["-m" if name == "smollm" else "-i", source_of(name), "-p", precision]
    command += ["-o", str(folder), "-c", str(FOLDER / "cache")]
    done = subprocess.run(
        [*command, "--extra_options", "hf_token=false", *options], capture_output=True, text=True
    )
    if done.returncode != 0:
        raise RuntimeError(done.stderr)


def export(name: str, form: str, path: Path) -> None:
    import torch
    import transformers

    dynamo, attention = EXPORTED[form]
    model = transformers.AutoModelForCausalLM.from_pretrained(
        source_of(name), dtype=torch.float32, attn_implementation=attention
    ).eval()
    config = model.config

    class Step(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.model = model

        def forward(self, ids: Any, mask: Any, positions: Any, past: Any) -> Any:
            cache = transformers.DynamicCache()
            for layer in range(config.num_hidden_layers):
                cache.update(past[2 * layer], past[2 * layer + 1], layer)
            logits = self.model(
                input_ids=ids, attention_mask=mask, position_ids=positions, past_key_values=cache
            ).logits
            return logits, [x for layer in cache.layers for x in (layer.keys, layer.values)]

    caches = [f"{i}.{kind}" for i in range(config.num_hidden_layers) for kind in ("key", "value")]
    size = getattr(config, "head_dim", None) or config.hidden_size // config.num_attention_heads
    example = (
        torch.zeros(2, 3).long(),
        torch.ones(2, 8).long(),
        torch.arange(5, 8).repeat(2, 1),
        [torch.zeros(2, config.num_key_value_heads, 5, size) for _ in caches],
    )
    inputs = ["input_ids", "attention_mask", "position_ids"]
    inputs += [f"past_key_values.{each}" for each in caches]
    tokens, total = {0: "batch", 1: "tokens"}, {0: "batch", 1: "total"}
    past = [{0: "batch", 2: "past"}] * len(caches)
    open_axes: dict[str, Any] = (
        {"dynamic_shapes": (tokens, total, tokens, past), "verbose": False}
        if dynamo
        else {"dynamic_axes": dict(zip(inputs, [tokens, total, tokens, *past], strict=True))}
    )
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            Step().eval(),
            example,
            path,
            dynamo=dynamo,
            input_names=inputs,
            output_names=["logits", *(f"present.{each}" for each in caches)],
            **open_axes,
        )


def model_path(name: str, form: str) -> Path:
    """Returns the ONNX file of a model in one of its forms, and makes it if need be."""
    folder = FOLDER / name / form
    if not (folder / "done").exists():
        folder.mkdir(parents=True, exist_ok=True)
        build(name, form, folder) if form in BUILT else export(name, form, folder / "model.onnx")
        (folder / "done").touch()
    return folder / "model.onnx"
