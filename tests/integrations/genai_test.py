"""The plugin inside ONNX Runtime GenAI."""

import json

import onnxruntime_genai as genai
from plugin_sessions import plugin

import language_models


def test_it_generates_the_same_tokens(tmp_path):
    language_models.build("smollm", "genai_fp32", tmp_path)
    genai.register_execution_provider_library(plugin.PROVIDER, plugin.library_path())

    def generate(config):
        model = genai.Model(config)
        parameters = genai.GeneratorParams(model)
        parameters.set_search_options(max_length=30, do_sample=False)
        generator = genai.Generator(model, parameters)
        generator.append_tokens(genai.Tokenizer(model).encode("The capital of France is"))
        while not generator.is_done():
            generator.generate_next_token()
        return generator.get_sequence(0).tolist()

    config = genai.Config(str(tmp_path))
    config.append_provider(plugin.PROVIDER)
    config.set_provider_option(plugin.PROVIDER, "store", str(tmp_path / "store"))
    profiling = {"session_options": {"enable_profiling": str(tmp_path / "profile")}}
    config.overlay(json.dumps({"model": {"decoder": profiling}}))
    assert generate(config) == generate(genai.Config(str(tmp_path)))
    events = json.loads(next(tmp_path.glob("profile*.json")).read_text())
    kept = {x["args"]["op_name"] for x in events if "CPU" in x["args"].get("provider", "")}
    assert "GroupQueryAttention" in kept and "MatMul" not in kept
