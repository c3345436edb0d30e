"""Finds the sentence that is nearest in meaning to a question, with MiniLM from Hugging Face.

Needs: pip install transformers
"""

import numpy as np
from huggingface_hub import hf_hub_download
from transformers import AutoTokenizer

import kiln

REPOSITORY = "Xenova/all-MiniLM-L6-v2"
QUESTION = "How hot must clay get to harden?"
SENTENCES = [
    "The train leaves at nine.",
    "Pottery is fired at about a thousand degrees.",
    "Cats sleep for most of the day.",
]

session = kiln.load(kiln.compile(hf_hub_download(REPOSITORY, "onnx/model.onnx")))
tokenizer = AutoTokenizer.from_pretrained(REPOSITORY)

inputs = tokenizer([QUESTION, *SENTENCES], padding=True, return_tensors="np")
(states,) = session.run(["last_hidden_state"], inputs)

meanings = (states * inputs["attention_mask"][..., None]).sum(axis=1)
meanings /= np.linalg.norm(meanings, axis=1, keepdims=True)
print(QUESTION, SENTENCES[np.argmax(meanings[1:] @ meanings[0])])
