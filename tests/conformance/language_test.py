"""Whole language models, as they are shipped, against ONNX Runtime."""

import os
import subprocess
import sys
from functools import partial
from pathlib import Path
from pydoc_data.topics import topics

import numpy as np
import pytest
import safetensors.torch
import torch
import transformers

import decoders
import forms
import language_models
from kiln_python import ROOT, compile_model, kiln, relative_error

BUILT = ["genai_fp32", "genai_int4"]
EXPORTED = [*language_models.EXPORTED]
# A family has the forms that the tools can make of it.
FORMS = {
    "llama": BUILT + EXPORTED,
    "qwen2": [*language_models.BUILT, *EXPORTED],
    "qwen3": BUILT + EXPORTED,
    "gemma2": [*BUILT, "dynamo_eager", "script_eager"],
    "gemma3": EXPORTED,
    "phi": BUILT + EXPORTED,
    "phi3": BUILT + EXPORTED,
    "phi3_long": BUILT,
    "granite_moe": BUILT,
    "gpt_oss": ["genai_fp32"],
}
SMALL = [(name, form) for name, forms in FORMS.items() for form in forms]
# With int8 activations, one that rounds the other way moves all that follows it.
TOLERANCES = dict.fromkeys(["genai_int4", "genai_int8", "genai_uint4"], 5e-2) | {"genai_fp16": 2e-2}


@pytest.fixture
def runners(tmp_path):
    """Returns ONNX Runtime, Kiln with a state, and Kiln with its cache fed back."""

    def make(name, form):
        path = language_models.model_path(name, form)
        common = ("--store", tmp_path / "store", "--dump", tmp_path / "dump")
        compile_model(path, tmp_path / "plain.kiln", *common)
        compile_model(path, tmp_path / "state.kiln", "--state=auto", *common)
        graph = next(tmp_path.rglob("model.graph")).read_text()
        assert graph.count("attend_tiles(") * 2 == graph.count("extend(") > 0
        return (
            decoders.in_onnxruntime(path, threads=2),
            decoders.WithState(tmp_path / "state.kiln", threads=2),
            decoders.FeedingBack(kiln.load(tmp_path / "plain.kiln"), path),
        )

    return make


@pytest.mark.parametrize(("name", "form"), SMALL)
def test_small_models_at_the_edges_of_tiles_and_with_padding(name, form, runners):
    random = np.random.default_rng(0)
    everyone = runners(name, form)

    def compare(ids, mask):
        expected, *results = (each.step(ids, mask)[mask == 1] for each in everyone)
        for result in results:
            assert relative_error(expected, result) < TOLERANCES.get(form, 2e-5)

    # The mask of the float16 form fits only a first prompt and single tokens.
    counts = [1, 6, 7, 1, 16, 1, 1, 33, 2, 61, 1, 1, 129, 193, 1]
    for count in [63, 1, 1, 1] if form == "genai_fp16" else counts:
        compare(random.integers(3, 200, (1, count)), np.ones((1, count), np.int64))
    for each in everyone:
        each.reset()
    # GenAI pads a prompt on the right, and transformers on the left. ONNX Runtime refuses padding
    # where a cache evicts.
    lengths = [140] * 3 if everyone[0].capacities else [140, 9, 131]
    mask = (np.arange(140) < np.array(lengths)[:, None]).astype(np.int64)
    compare(random.integers(3, 200, mask.shape), mask if "genai" in form else mask[:, ::-1].copy())
    for _ in range(4):
        compare(random.integers(3, 200, (3, 1)), np.ones((3, 1), np.int64))


@pytest.mark.parametrize("form", ["genai_fp32", "genai_int4", "script_sdpa"])
def test_an_adapter_in_slots_against_transformers(form, tmp_path):
    source = Path(language_models.source_of("qwen2"))
    base = source / "model.safetensors"
    adapter = forms.save_adapter(
        tmp_path / "lora", base, forms.REACHES["all linear layers"], 0, 0.1
    )
    model = transformers.AutoModelForCausalLM.from_pretrained(source)
    ids = np.random.default_rng(0).integers(3, 200, (1, 9))
    plain = model(torch.from_numpy(ids)).logits.detach().numpy()
    tensors = safetensors.torch.load_file(adapter / "adapter_model.safetensors")
    for name, down in tensors.items():
        if name.endswith(".lora_A.weight"):
            module = name.removeprefix("base_model.model.").removesuffix(".lora_A.weight")
            model.get_submodule(module).weight.data += tensors[name.replace("_A.", "_B.")] @ down
    wanted = model(torch.from_numpy(ids)).logits.detach().numpy()
    flags = ["--state=auto", "--adapter", adapter, "--adapter-slots", "--base-weights", base]
    path = language_models.model_path("qwen2", form)
    compile_model(path, tmp_path / "m.kiln", *flags, "--store", tmp_path / "store")
    decoder = decoders.WithState(tmp_path / "m.kiln")
    rounding = relative_error(plain, decoder.step(ids))
    decoder.reset()
    decoder.session.run = partial(
        decoder.session.run, adapter=decoder.session.load_adapter(adapter)
    )
    got = np.concatenate([decoder.step(ids[:, :8]), decoder.step(ids[:, 8:])], 1)
    assert relative_error(wanted, got) < max(1.5 * rounding, 1e-4) < relative_error(wanted, plain)


def tokens_of(text):
    return np.array(
        [transformers.AutoTokenizer.from_pretrained(language_models.SMOLLM).encode(text)]
    )


@pytest.mark.parametrize("form", ["genai_fp32", "dynamo_eager"])
def test_greedy_decoding_gives_the_same_tokens(form, runners):
    def greedy(decoder):
        tokens = [decoder.step(tokens_of("The history of pottery begins"))[0, -1].argmax()]
        while len(tokens) < 200:
            tokens.append(decoder.step(np.array([tokens[-1:]]))[0, -1].argmax())
        return tokens

    expected, *results = map(greedy, runners("smollm", form))
    assert results == [expected, expected]


def test_quantised_perplexity_is_within_one_percent(runners):
    ids = tokens_of(topics["execmodel"] + topics["objects"])[:, :2048]

    def perplexity(decoder):
        # The text is read partly as a prompt, and partly a token at a time.
        pieces = np.split(ids, [1000, *range(1900, ids.size)], axis=1)
        logits = np.concatenate([decoder.step(piece)[0] for piece in pieces])[:-1]
        logits -= logits.max(1, keepdims=True)
        chosen = logits[np.arange(len(logits)), ids[0, 1:]]
        return np.exp(np.mean(np.log(np.exp(logits).sum(1)) - chosen))

    expected, actual = map(perplexity, runners("smollm", "genai_int4")[:2])
    print(f"perplexity: {expected:.3f} in ONNX Runtime, and {actual:.3f} in Kiln")
    assert actual == pytest.approx(expected, rel=0.01)


def run_example(name, *arguments, folder, **options):
    command = [sys.executable, ROOT / "examples" / name, *arguments]
    environment = os.environ | {"PYTHONPATH": str(ROOT / "python"), "KILN_STORE": str(folder)}
    done = subprocess.run(command, env=environment, check=True, stdout=-1, text=True, **options)
    return done.stdout


def test_the_chat_example_remembers_the_conversation(tmp_path):
    folder = language_models.model_path("smollm", "genai_int4").parent
    said = "What is the capital of France?\nAnd that of Italy?\n"
    answers = run_example("chat.py", folder, folder=tmp_path, input=said)
    assert answers.index("Paris") < answers.index("Rome")


def test_the_transcription_example_hears_speech(tmp_path):
    speech = tmp_path / "speech.wav"
    subprocess.run(
        ["espeak-ng", "-s", "130", "-w", speech, "Good morning, how are you?"], check=True
    )
    assert "how are you" in run_example("transcribe.py", speech, folder=tmp_path).lower()
