"""Transcribes up to 30 seconds of English speech with Whisper: python transcribe.py speech.wav

Needs: pip install onnxscript scipy torch transformers
"""

import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from scipy import signal
from scipy.io import wavfile

import kiln

NAME, RATE, LONGEST = "openai/whisper-tiny", 16000, 440
PROMPT = ["<|startoftranscript|>", "<|en|>", "<|transcribe|>", "<|notimestamps|>"]

whisper = transformers.WhisperForConditionalGeneration.from_pretrained(NAME).eval()
processor = transformers.WhisperProcessor.from_pretrained(NAME)
layers = whisper.model.decoder.layers
heads = whisper.config.decoder_attention_heads
size = whisper.config.d_model // heads
caches = [f"{layer}.{kind}" for layer in range(len(layers)) for kind in ("key", "value")]
heard = [f"heard.{each}" for each in caches]


class Listen(torch.nn.Module):
    """Gives the keys and the values of the audio, for each layer of the decoder."""

    def forward(self, features: Any) -> Any:
        audio = whisper.model.encoder(features).last_hidden_state
        parts = [x for each in layers for x in (each.encoder_attn.k_proj, each.encoder_attn.v_proj)]
        return [part(audio).view(1, -1, heads, size).transpose(1, 2) for part in parts]


class Write(torch.nn.Module):
    """Gives the logits of some new tokens, and the cache with their keys and values."""

    def forward(self, ids: Any, audio: Any, past: Any) -> Any:
        own, cross = transformers.DynamicCache(), transformers.DynamicCache()
        for layer in range(len(layers)):
            own.update(past[2 * layer], past[2 * layer + 1], layer)
            cross.update(audio[2 * layer], audio[2 * layer + 1], layer)
        cache = transformers.EncoderDecoderCache(own, cross)
        logits = whisper(
            decoder_input_ids=ids, encoder_outputs=audio[:1], past_key_values=cache
        ).logits
        return logits, [x for layer in own.layers for x in (layer.keys, layer.values)]


def compiled(
    module: Any, example: tuple[Any, ...], state: str | None, **names: Any
) -> kiln.Session:
    module.whisper = whisper
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model.onnx")
        torch.onnx.export(module.eval(), example, path, verbose=False, **names)
        return kiln.load(kiln.compile(path, state=state))


rate, samples = wavfile.read(sys.argv[1])
mono = samples.reshape(len(samples), -1).mean(axis=1)
sound = signal.resample_poly((mono - mono.mean()) / (np.ptp(mono) or 1), RATE, rate)
features = processor(sound, sampling_rate=RATE, return_tensors="pt").input_features

encoder = compiled(Listen(), (features,), None, input_names=["features"], output_names=heard)
audio = encoder.run(heard, {"features": features})
decoder = compiled(
    Write(),
    (
        torch.zeros(1, 2).long(),
        [*map(torch.tensor, audio)],
        [torch.zeros(1, heads, 3, size) for _ in caches],
    ),
    "auto",
    input_names=["ids", *heard, *(f"past.{each}" for each in caches)],
    output_names=["logits", *(f"present.{each}" for each in caches)],
    dynamic_shapes=({1: "new"}, [{} for _ in heard], [{2: "past"} for _ in caches]),
)

state = decoder.new_state()
tokens = new = processor.tokenizer.convert_tokens_to_ids(PROMPT)
while tokens[-1] != processor.tokenizer.eos_token_id and len(tokens) < LONGEST:
    feed = {"ids": [new], **dict(zip(heard, audio, strict=True))}
    new = [int(decoder.run(["logits"], feed, state=state)[0][0, -1].argmax())]
    tokens = tokens + new
print(processor.decode(tokens, skip_special_tokens=True).strip())
