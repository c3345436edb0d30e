"""ONNX Runtime GenAI and llama.cpp, with the methods that language.py times."""

import ctypes
import json
from pathlib import Path

import gguf
import llama_cpp
import numpy as np
import onnxruntime_genai

import language_models
from decoders import Array


class GenAi:
    def __init__(self, model: Path, threads: int, context: int) -> None:
        config = onnxruntime_genai.Config(str(model.parent))
        options = {"session_options": {"intra_op_num_threads": threads}}
        config.overlay(json.dumps({"model": {"decoder": options, "eos_token_id": 0}}))
        self._model = onnxruntime_genai.Model(config)
        settings = onnxruntime_genai.GeneratorParams(self._model)
        settings.set_search_options(max_length=context)
        self._generator = onnxruntime_genai.Generator(self._model, settings)

    def step(self, ids: Array) -> None:
        self._generator.append_tokens(ids[0].astype(np.int32))

    def reset(self) -> None:
        self.rewind(0)

    def rewind(self, length: int) -> None:
        self._generator.rewind_to(length)


@llama_cpp.llama_log_callback
def ignore_log(_level: int, _text: bytes, _data: object) -> None:
    pass


def gguf_path(name: str) -> Path:
    """Returns the model with every matrix in Q4_0. It has no vocabulary, so it cannot chat."""
    path = language_models.FOLDER / name / "q4_0.gguf"
    if path.exists():
        return path
    import transformers

    model = transformers.AutoModelForCausalLM.from_pretrained(language_models.source_of(name))
    config = model.config
    partial = path.with_suffix(".part")
    writer = gguf.GGUFWriter(partial, "llama")
    writer.add_tokenizer_model("none")
    writer.add_vocab_size(config.vocab_size)
    writer.add_context_length(config.max_position_embeddings)
    writer.add_block_count(config.num_hidden_layers)
    writer.add_embedding_length(config.hidden_size)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config.num_hidden_layers)
    for key, parameter in model.named_parameters():
        values = parameter.detach().float().numpy()
        kind = gguf.GGMLQuantizationType.Q4_0 if values.ndim == 2 else gguf.GGMLQuantizationType.F32
        known_as = names.get_name(key, try_suffixes=[".weight"])
        writer.add_tensor(known_as, gguf.quantize(values, kind), raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return partial.rename(path)


class LlamaCpp:
    """By default, it keeps its cache in float16 and gives only the last token's logits."""

    def __init__(self, model: Path, threads: int, context: int, flash_attention: bool) -> None:
        llama_cpp.llama_log_set(ignore_log, None)
        llama_cpp.llama_backend_init()
        loaded = llama_cpp.llama_model_load_from_file(
            bytes(model), llama_cpp.llama_model_default_params()
        )
        settings = llama_cpp.llama_context_default_params()
        settings.n_ctx = settings.n_batch = context
        settings.n_threads = settings.n_threads_batch = threads
        settings.flash_attn_type = int(flash_attention)
        self._context = llama_cpp.llama_init_from_model(loaded, settings)

    def step(self, ids: Array) -> None:
        tokens = (ctypes.c_int32 * ids.size)(*ids[0])
        if llama_cpp.llama_decode(self._context, llama_cpp.llama_batch_get_one(tokens, ids.size)):
            raise RuntimeError("llama.cpp could not decode")

    def reset(self) -> None:
        self.rewind(0)

    def rewind(self, length: int) -> None:
        llama_cpp.llama_memory_seq_rm(llama_cpp.llama_get_memory(self._context), 0, length, -1)
