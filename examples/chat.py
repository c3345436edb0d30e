"""Chats with a 4-bit SmolLM2. Each line that you type is a message.

Needs: pip install onnxruntime-genai onnx-ir torch transformers

Make the model with ONNX Runtime GenAI's builder, and then give its folder:

    python -m onnxruntime_genai.models.builder -m HuggingFaceTB/SmolLM2-135M-Instruct \\
        -p int4 -e cpu -o smollm --extra_options hf_token=false
    python chat.py smollm
"""

import os
import sys
from pathlib import Path

import numpy as np
from transformers import AutoTokenizer, TextStreamer

import kiln

LONGEST_ANSWER = 256

folder = Path(sys.argv[1])
session = kiln.load(kiln.compile(folder / "model.onnx", state="auto"))
tokenizer = AutoTokenizer.from_pretrained(folder)
streamer = TextStreamer(tokenizer, skip_special_tokens=True)
state = session.new_state()
cached: list[int] = []  # The tokens whose keys and values the state holds.


def next_token(tokens: list[int]) -> int:
    """Returns the likeliest token after these. Only those that the state lacks are computed."""
    known = len(os.path.commonprefix([cached, tokens[:-1]]))
    state.truncate(known)
    feed = {"input_ids": [tokens[known:]], "attention_mask": np.ones((1, len(tokens)), np.int64)}
    (logits,) = session.run(["logits"], feed, state=state)
    cached[:] = tokens
    return int(logits[0, -1].argmax())


messages = []
for line in sys.stdin:
    messages.append({"role": "user", "content": line.strip()})
    prompt = tokenizer.apply_chat_template(messages, add_generation_prompt=True)["input_ids"]
    answer: list[int] = []
    while len(answer) < LONGEST_ANSWER:
        if (token := next_token(prompt + answer)) == tokenizer.eos_token_id:
            break
        answer.append(token)
        streamer.put(np.array([token]))
    streamer.end()
    messages.append({"role": "assistant", "content": tokenizer.decode(answer)})
